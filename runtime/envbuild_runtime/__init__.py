"""Running an admitted image: the microVM, its guest agent, the workspace and egress."""
