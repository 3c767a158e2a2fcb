"""Finding the Debian packages that a project's compiled parts, and those of some well-known dependencies, need."""

from collections.abc import Collection

from envbuild_builder.ecosystems.python.local.backends import C_TOOLS, needs_compiler
from envbuild_builder.ecosystems.python.starter.survey import Survey

_BUILD_TOOLS = {
    "scikit-build": ("cmake", "ninja-build"),
    "meson-python": ("meson", "ninja-build", "pkgconf"),
    "maturin": ("cargo", "gcc", "libc6-dev", "rustc"),
    "setuptools-rust": ("cargo", "gcc", "libc6-dev", "rustc"),
}
"""What a project needs besides a C compiler if the name of one of its build requirements starts with the key."""
_LIBRARIES = {
    "psycopg2": ("libpq5", "libpq-dev"),
    "psycopg-c": ("libpq5", "libpq-dev"),
    "mysqlclient": ("libmariadb3", "libmariadb-dev"),
    "pycairo": ("libcairo2", "libcairo2-dev"),
    "pyaudio": ("libportaudio2", "portaudio19-dev"),
}
"""For packages that publish no wheel for Linux, the library that each needs to run and the headers to build it."""


def find_compilers(survey: Survey, dependencies: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the Debian packages for the image, and those that are needed only while it is built."""
    packages: set[str] = set()
    for requirement in survey.top.table("build-system", None).strings("requires"):
        name = requirement.strip().lower().replace("_", "-")
        packages.update(tool for start, tools in _BUILD_TOOLS.items() if name.startswith(start) for tool in tools)
    if needs_compiler(survey.top, survey.text("setup.py")):
        packages.update(C_TOOLS, ["python3-dev"])
    if packages:
        survey.notes.append(f"the project has compiled parts, so the image gets {', '.join(sorted(packages))}")
    build_packages = set()
    for name in sorted(_LIBRARIES.keys() & set(dependencies)):
        library, headers = _LIBRARIES[name]
        packages.add(library)
        build_packages.add(headers)
        survey.notes.append(f"{name} is built from source, which needs {headers} and {library}")
    return tuple(sorted(packages)), tuple(sorted(build_packages))
