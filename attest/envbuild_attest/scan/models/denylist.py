"""Decides which imports make a pickle dangerous, by picklescan's denylist and additions of the same kind.

No such list is complete, which is why the rating `pickle` never means safe. A change to the list changes the ratings in
SBOMs, so it needs a new row in `scan/revision.py`.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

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

# Classes that only hold values, in modules that are listed whole for the sake of their other contents.
_PLAIN_CLASSES = {
    "asyncio.exceptions": "CancelledError IncompleteReadError InvalidStateError TimeoutError",
    "http.client": "HTTPException HTTPMessage",
    "os": "stat_result statvfs_result terminal_size",
    "posix": "times_result uname_result",
    "socket": "AddressFamily SocketKind gaierror herror timeout",
    "ssl": "SSLError TLSVersion VerifyMode",
    "subprocess": "CalledProcessError CompletedProcess TimeoutExpired",
    "uuid": "SafeUUID UUID",
}
# Before protocol 3, Python writes the names that these modules had in Python 2.
_PLAIN_CLASSES |= {"commands": _PLAIN_CLASSES["subprocess"], "httplib": _PLAIN_CLASSES["http.client"]}

# Names that usually run code, load a pickle, change files or lead to other objects, whatever they are attributes of.
_DANGEROUS_ATTRIBUTE = re.compile(
    r"""
      (?:exec|import|load|run|write)(?:_\w+)? | (?:exec[lv]|spawn|posix_spawn|popen)\w* | execute | Popen
    | loads | runcode | runctx | runsource | check_call | check_output | dlopen
    | call | system | startfile | fork | kill | getoutput | getstatusoutput | communicate | connect | urlopen
    | eval | query | get_field | modules | resolve | resolve_name | read_pickle | from_pickle | unpickle
    | dump | save | tofile | to_pickle | to_csv | touch | unlink | rmdir | rmtree | rename | chmod
    | symlink_to | hardlink_to | extract | extractall | mro
    | (?:f|gi|cr|ag|tb|func|im)_(?:back|builtins|closure|code|frame|func|globals|locals|self)
    """,
    re.VERBOSE,
)
# These are the names of listed modules and functions, but as attributes they nearly always hold data.
_EVERYDAY_WORDS = frozenset({"code", "commands", "file", "help", "input", "profile", "test"})
# The special methods that everyday pickles hold, as in `defaultdict(count().__next__)`. Any other is dangerous.
_PLAIN_SPECIAL_METHODS = frozenset({"__contains__", "__getitem__", "__len__", "__new__", "__next__"})


class PickleImport(NamedTuple):
    """An object that a pickle imports. A part that is not known is `UNRESOLVED`."""

    module: str
    name: str

    @property
    def dotted(self) -> str:
        """`module.name`, with each unusual character replaced so that it is safe to print and to list."""
        return re.sub(r"[^\w.<>-]", UNRESOLVED, f"{self.module}.{self.name}", flags=re.ASCII)


def is_dangerous(module: str, name: str) -> bool:
    """Return whether a pickle that imports `name` from `module` is dangerous.

    The unpickler follows a dotted name through attributes. So the name `os.system` in the module `torch` reaches the
    `os` that torch imported, and must be judged as `os.system`. A listed module also covers its submodules, and a
    listed name covers its attributes.
    """
    if name in _PLAIN_CLASSES.get(module, "").split():
        return False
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


def is_dangerous_attribute(name: str) -> bool:
    """Return whether an attribute is dangerous by its name alone.

    An object can hold anything under any name. So this covers the dangerous built-in functions and modules too, also
    under a private alias such as `_os`.
    """
    if not name.isidentifier():
        return True
    if name.startswith("__") and name.endswith("__"):
        return name not in _PLAIN_SPECIAL_METHODS
    if _DANGEROUS_ATTRIBUTE.fullmatch(name):
        return True
    public = name.lstrip("_")
    if public in _EVERYDAY_WORDS:
        return False
    return public in ("builtins", "system") or is_dangerous("builtins", public) or is_dangerous(public, UNRESOLVED)


@cache
def _denylist() -> Mapping[str, frozenset[str]]:
    """Return the dangerous names by module. picklescan has no public name for its list."""
    from picklescan.scanner import _unsafe_globals

    rules = {module: frozenset(names.split()) for module, names in _ADDITIONS.items()}
    for module, names in _unsafe_globals.items():
        rules[module] = rules.get(module, frozenset()).union([names] if isinstance(names, str) else names)
    return rules
