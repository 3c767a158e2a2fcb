"""Decides which imports make a pickle dangerous, by picklescan's denylist and additions of the same kind.

No such list is complete, which is why the rating `pickle` never means safe. A change to the list changes the ratings in
SBOMs, so it needs a new row in `scan/revision.py`.
"""

from collections.abc import Mapping
from functools import cache

UNRESOLVED = "?"
"""Stands for a module or a name that is not known, such as one that the pickle computes while it loads."""

_EVERYTHING = "*"
_BUILTINS = "__import__ delattr execfile file globals help input locals setattr vars"
# The dangerous names in each module, separated by spaces.
_ADDITIONS = {
    "builtins": _BUILTINS,
    "__builtin__": _BUILTINS,
    "_frozen_importlib": _EVERYTHING,
    "_frozen_importlib_external": _EVERYTHING,
    "_imp": _EVERYTHING,
    "_ctypes": _EVERYTHING,
    "_io": "open open_code",
    "_posixsubprocess": _EVERYTHING,
    "_socket": _EVERYTHING,
    "cPickle": _EVERYTHING,
    "code": _EVERYTHING,
    "codecs": "open",
    "codeop": _EVERYTHING,
    "dill": "load loads",
    "dill._dill": "_create_code _create_filehandle _create_function _eval_repr _get_attr _import_module load loads",
    "http.client": _EVERYTHING,
    "imp": _EVERYTHING,
    "importlib": _EVERYTHING,
    "io": "FileIO open open_code",
    "joblib": "load",
    "joblib.numpy_pickle": "load",
    "marshal": _EVERYTHING,
    "multiprocessing": _EVERYTHING,
    "numpy": "load",
    "pandas": "eval read_pickle",
    "pandas.io.pickle": _EVERYTHING,
    "popen2": _EVERYTHING,
    "shelve": _EVERYTHING,
    "torch": "load",
    "torch.hub": _EVERYTHING,
    "torch.storage": "_load_from_bytes",  # It unpickles its argument.
    "types": "FunctionType",
    "zipimport": _EVERYTHING,
}
# Attributes that lead from a harmless object to arbitrary other objects.
_ESCAPE_ATTRIBUTES = frozenset(
    {"__builtins__", "__dict__", "__getattribute__", "__globals__", "__self__", "__subclasses__"}
)


def is_dangerous(module: str, name: str) -> bool:
    """Return whether a pickle that imports `name` from `module` is dangerous.

    The unpickler follows a dotted name through attributes. So the name `os.system` in the module `torch` reaches the
    `os` that torch imported, and must be judged as `os.system`. A listed module also covers its submodules, and a
    listed name covers its attributes.
    """
    parts = f"{module}.{name}".split(".")
    if not _ESCAPE_ATTRIBUTES.isdisjoint(parts):
        return True
    # Try `parts[start:split]` as the module. It can start where `module` does, or at any part of `name`.
    for start in (0, *range(module.count(".") + 1, len(parts) - 1)):
        for split in range(start + 1, len(parts)):
            listed = _denylist().get(".".join(parts[start:split]), frozenset())
            names = (".".join(parts[split:end]) for end in range(split + 1, len(parts) + 1))
            if _EVERYTHING in listed or not listed.isdisjoint(names):
                return True
    return False


@cache
def _denylist() -> Mapping[str, frozenset[str]]:
    """Return the dangerous names by module. picklescan has no public name for its list."""
    from picklescan.scanner import _unsafe_globals

    rules = {module: frozenset(names.split()) for module, names in _ADDITIONS.items()}
    for module, names in _unsafe_globals.items():
        rules[module] = rules.get(module, frozenset()).union([names] if isinstance(names, str) else names)
    return rules
