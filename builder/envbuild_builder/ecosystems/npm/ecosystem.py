"""The `[npm]` table of a spec, and npm's implementation of the ecosystem protocol."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from envbuild_builder.ecosystems.npm.entries import NpmSection
from envbuild_builder.ecosystems.npm.names import is_npm_name
from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest
from envbuild_builder.spec.keys import TableKey, TextKey, TextListKey
from envbuild_builder.spec.local_files import files_present
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.values import local_path, one_line, sorted_set
from envbuild_core.errors import InputError
from envbuild_core.guest_layout import NODE_MODULES
from envbuild_core.parsing.tables import Table

if TYPE_CHECKING:
    from envbuild_core.maintenance import Diagnosis


def _package_name(text: str) -> str:
    if not is_npm_name(text.strip()):
        raise InputError(f"{text!r} is not an npm package's name", hint="leave out the version")
    return text.strip()


_PACKAGES = TextListKey(
    "packages", "The packages to install, each as name, name@range or alias@npm:name@range.", one_line
)
_FROM = TextKey("from", "A package-lock.json or a package.json to take packages from.", local_path)
_ALLOW_SCRIPTS = TextListKey("allow_scripts", "The packages whose install scripts run, offline.", _package_name)
_TABLE = TableKey("npm", f"Node, and packages in {NODE_MODULES}.", (_PACKAGES, _FROM, _ALLOW_SCRIPTS))


class NpmOptions(NamedTuple):
    """The `[npm]` table."""

    packages: tuple[str, ...]
    source: Path | None
    """The file that `from` names."""
    allow_scripts: tuple[str, ...]


class NpmEcosystem(Ecosystem[NpmOptions | None, NpmSection]):
    """npm packages, laid out by the host's npm and unpacked inside the build."""

    key = _TABLE
    section_type = NpmSection
    purl_type = "npm"
    unread_locks = ("yarn.lock", "pnpm-lock.yaml", "bun.lock")

    def read_options(self, top: Table, placements: Placements) -> NpmOptions | None:
        """Read `[npm]`, or return None if the spec has no such table. An empty table still brings Node and npm."""
        if self.name not in top:
            return None
        table = _TABLE.read(top)
        packages, source = sorted_set(_PACKAGES.read(table)), _FROM.read(table)
        path = None if source is None else top.file.parent / source
        return NpmOptions(packages, path, sorted_set(_ALLOW_SCRIPTS.read(table)))

    def inputs(self, spec: Spec) -> LockInputs | None:
        """Return Node's version, the allowed scripts, and the dependencies of the spec and the project."""
        options = self.options(spec)
        if options is None:
            return None
        from envbuild_builder.ecosystems.npm.project import read_project

        project = read_project(spec.path, options.packages, options.source)
        value = {"node": spec.release.node, "allow_scripts": options.allow_scripts, **project.identity()}
        return LockInputs(value, project.files)

    def resolve(self, request: LockRequest[NpmSection]) -> NpmSection:
        """Pin every tarball, and the folders that it is unpacked to."""
        from envbuild_builder.ecosystems.npm.pinning import pin
        from envbuild_builder.ecosystems.npm.project import read_project

        options = self.options(request.spec)
        assert options is not None
        return pin(request, read_project(request.spec.path, options.packages, options.source), options.allow_scripts)

    def starter_table(self, folder: Path) -> Mapping[str, object]:
        """Propose the project's lock if it has one, and else its package.json."""
        sources = files_present(folder, "npm-shrinkwrap.json", "package-lock.json", "package.json")
        return {"from": sources[0], "allow_scripts": []} if sources else {}

    def diagnose(self) -> "Iterator[Diagnosis]":
        """Check for npm. Its absence is only a warning, since building does not need it."""
        from envbuild_core.maintenance import Diagnosis

        if shutil.which("npm"):
            yield Diagnosis("npm", "ok", "npm is there, for locking [npm] packages")
        else:
            problem = "npm is absent, so [npm] packages cannot be locked"
            yield Diagnosis("npm", "warn", problem, "sudo apt-get install npm")
