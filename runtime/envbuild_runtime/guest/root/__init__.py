"""The guest agent. It is frozen into each image and runs there on the standard library alone, from Python 3.11 on."""
