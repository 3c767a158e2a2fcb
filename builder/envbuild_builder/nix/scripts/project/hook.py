"""Has a package's build backend write an editable wheel (PEP 660).

Usage: hook.py FOLDER OUTPUT BACKEND [BACKEND_PATH…]

This runs in the package's build environment, so it must work on Python 3.8. If the backend has no editable wheels, it
writes an ordinary one, and a file called `not-editable` beside it.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:  # `typing` is slow to import.
    from typing import Any


def load_backend(name: str) -> Any:
    """Import the backend, which is named as `module` or `module:object`."""
    module, _, attributes = name.partition(":")
    backend = import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend


def missing_requirements(backend: Any, kind: str) -> list[str]:
    """Return what the backend asks for and this environment lacks.

    Asking can take as long as building, so it is done only to explain a failure. Only the names are compared.
    """
    import re
    from contextlib import redirect_stderr, redirect_stdout
    from importlib.metadata import distributions

    def name_in(requirement: str) -> str:
        return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()

    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
            asked = getattr(backend, f"get_requires_for_build_{kind}")()
    except (Exception, SystemExit):
        return []
    present = {name_in(each.metadata["Name"]) for each in distributions()}
    return [requirement for requirement in asked if name_in(requirement) not in present]


def main(folder: str, output: str, backend_name: str, *backend_path: str) -> None:
    """Build the wheel, or exit with the backend's error."""
    os.chdir(folder)
    sys.path[:0] = map(os.path.abspath, backend_path)
    backend = load_backend(backend_name)
    kind = "editable" if hasattr(backend, "build_editable") else "wheel"
    try:
        getattr(backend, f"build_{kind}")(output)
    except (Exception, SystemExit) as error:
        import traceback

        if isinstance(error, SystemExit):
            sys.stderr.write(f"{error}\n")
        else:
            traceback.print_exc(limit=-3)
        if missing := missing_requirements(backend, kind):
            sys.exit(f"The backend also asks for {', '.join(missing)}. Add that to `build_packages` under [python].")
        sys.exit(1)
    if kind == "wheel":
        open(f"{output}/not-editable", "w").close()


if __name__ == "__main__":
    main(*sys.argv[1:])
