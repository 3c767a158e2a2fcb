"""Which imports make a pickle dangerous: picklescan's list, and more of the same kind.

No such list is complete, which is why the rating `pickle` never means safe.
"""

from collections.abc import Mapping
from functools import cache

UNRESOLVED = "?"
"""Stands for a module or name that the pickle computes while it loads."""

_EVERYTHING = "*"
_BUILTINS = "__import__ delattr execfile file globals help input locals setattr vars"
_MORE = {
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
    "torch.storage": "_load_from_bytes",  # unpickles its argument
    "types": "FunctionType",
    "zipimport": _EVERYTHING,
}
_ESCAPES = frozenset({"__builtins__", "__dict__", "__getattribute__", "__globals__", "__self__", "__subclasses__"})


def is_dangerous(module: str, name: str) -> bool:
    """A dotted name walks attributes, so `torch` and `os.system` is judged as `os` and `system` too."""
    parts = f"{module}.{name}".split(".")
    if not _ESCAPES.isdisjoint(parts):
        return True
    for start in (0, *range(module.count(".") + 1, len(parts) - 1)):
        for split in range(start + 1, len(parts)):
            listed = _rules().get(".".join(parts[start:split]), frozenset())
            names = (".".join(parts[split:end]) for end in range(split + 1, len(parts) + 1))
            if _EVERYTHING in listed or not listed.isdisjoint(names):
                return True
    return False


@cache
def _rules() -> Mapping[str, frozenset[str]]:
    from picklescan.scanner import _unsafe_globals

    rules = {module: frozenset(names.split()) for module, names in _MORE.items()}
    for module, names in _unsafe_globals.items():
        rules[module] = rules.get(module, frozenset()).union([names] if isinstance(names, str) else names)
    return rules
