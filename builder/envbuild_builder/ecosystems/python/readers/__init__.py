"""The readers of a project's files. Each adds what one kind of file asks for to a `Wanted`, and runs none of it."""
