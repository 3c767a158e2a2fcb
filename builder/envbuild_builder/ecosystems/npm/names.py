"""The rule for the name of an npm package."""

import re

_NAME = re.compile(r"(@[A-Za-z0-9~-][\w.~-]*/[\w~-]|[A-Za-z0-9~])[\w.~-]*", re.ASCII)


def is_npm_name(name: str) -> bool:
    """Return whether `name` is a package's name, with or without a scope. Such a name is also safe as a path."""
    return _NAME.fullmatch(name) is not None
