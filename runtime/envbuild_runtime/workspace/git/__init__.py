"""Reading a git repository as data. The host never runs git."""
