"""The check that keeps a path from a lock, a registry or a repository below the place that it is joined to."""


def is_relative_path(path: str) -> bool:
    """Return whether `path` is printable and has no empty, `.` or `..` part."""
    return path.isprintable() and not {"", ".", ".."} & set(path.split("/"))
