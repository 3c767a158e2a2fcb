"""Pinning a project together with what installs it: a build environment for each local package, and its manager.

Each environment is solved by itself, so its versions need not agree with the project's or with one another's.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.ecosystems.python.entries import LockedManager, LockedProject, PythonArtifact, PythonSection
from envbuild_builder.ecosystems.python.interpreter import Interpreter
from envbuild_builder.ecosystems.python.local.backends import C_TOOLS
from envbuild_builder.ecosystems.python.local.managers import manager_need, manager_of
from envbuild_builder.ecosystems.python.local.packages import (
    LocalPackage,
    local_packages,
    project_folder,
    why_not_a_package,
)
from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.pinning import pin
from envbuild_builder.ecosystems.python.readers.source import is_lock
from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_builder.spec.values import sorted_set
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError


def pin_with_project(
    request: LockRequest[PythonSection],
    options: PythonOptions,
    wanted: Wanted,
    build_packages: Sequence[Need],
    interpreter: Interpreter,
) -> PythonSection:
    """Return the section for a spec with `project = true`. `build_packages` go into every build environment."""
    spec = request.spec
    packages = local_packages(spec.path, options, wanted)
    if not packages:
        reason = why_not_a_package(project_folder(spec.path, options), options, wanted)
        say = progress.note if manager_of(options) else progress.warn  # The key may be there only for the manager.
        say(f"{spec.path} has project = true, but the project is not installed: {reason}")
    wanted.provided = frozenset(package.name for package in packages) - {"pip"}
    wanted.needs = [need for need in wanted.needs if need.name not in wanted.provided]
    for package in packages:
        for requirement in package.system.runtime_requires:
            wanted.add(requirement, str(package.file))

    pinner = _EnvironmentPinner(request, pin(request, wanted, build_packages, interpreter), interpreter)
    available = wanted.provided | {item.name for item in pinner.venv.artifacts if item.install}
    is_from_lock = options.source is not None and is_lock(options.source)
    if not is_from_lock and not interpreter.shares_packages:
        _warn_of_missing(packages, available, wanted)
    # The indexes of a lock serve only the files that it pins.
    building = Wanted(wanted.release, list(build_packages), indexes=[] if is_from_lock else wanted.indexes)
    projects = tuple(pinner.project(package, building) for package in packages)
    manager = pinner.manager(options, wanted, available)
    return replace(
        pinner.section(),
        projects=projects,
        manager=manager,
        debian_packages=sorted_set((*pinner.venv.debian_packages, *_debian_packages(packages, interpreter))),
    )


class _EnvironmentPinner:
    """Adds environments to `venv`, the section that has only the project's own."""

    def __init__(self, request: LockRequest[PythonSection], venv: PythonSection, interpreter: Interpreter) -> None:
        self.venv = venv
        self._interpreter = Interpreter(interpreter.release, interpreter.conda)  # It shares no package with conda.
        self._request = request
        self._artifacts = {(item.name, item.sha256): item for item in venv.artifacts}
        self._debian_build_packages = set(venv.debian_build_packages)
        self._built_with: dict[frozenset[Need], tuple[str, ...]] = {}

    def project(self, package: LocalPackage, building: Wanted) -> LockedProject:
        """Pin a package's build environment. `building` has what every such environment starts with.

        Versions are preferred as they were last locked, and else as the project has them. An extension is then
        compiled against the NumPy that it will run with.
        """
        needs = frozenset((*building.needs, *package.build_needs))
        if needs not in self._built_with:
            previous = (self._request.previous and self._request.previous.projects) or ()
            before = [sha256 for old in previous if old.folder == package.folder for sha256 in old.build_requires]
            preferred = [*(item for item in self.venv.artifacts if item.install), *self._previous(before)]
            wanted = replace(building, needs=sorted(needs, key=lambda need: need.identity))
            self._built_with[needs] = self._pin(wanted, self._interpreter, preferred, f"building {package.file}")
        system = package.system
        return LockedProject(
            name=package.name,
            folder=package.folder,
            backend=system.backend,
            backend_path=system.backend_path,
            build_requires=self._built_with[needs],
        )

    def manager(self, options: PythonOptions, project: Wanted, available: Collection[str]) -> LockedManager | None:
        """Pin the manager, unless the project's environment will have it. It runs on Debian's own Python."""
        manager, need = manager_of(options), manager_need(options, project)
        if manager is None or need is None or manager.name in available:
            return None
        release = self._request.spec.release
        wanted = Wanted(release, [need])
        for constraint in manager.constraints:
            wanted.add(constraint, manager.name, constraint=True)
        old = self._request.previous.manager if self._request.previous else None
        preferred = self._previous(old.requires if old else ())
        requires = self._pin(wanted, Interpreter(release), preferred, f"{manager.name} itself")
        for item in self._artifacts.values():
            # Source distributions are built with the project's Python only.
            if item.sha256 in requires and item.kind == "sdist" and release.python != project.release.python:
                problem = f"{manager.name} needs {item.name} {item.version}, of which your indexes have no wheel"
                raise EnvbuildError(problem, hint=f'add "{manager.name}" to `packages` under [python]')
        return LockedManager(name=manager.name, python=release.python, requires=requires)

    def section(self) -> PythonSection:
        """Return `venv` with the files of every environment that has been pinned."""
        return replace(
            self.venv,
            artifacts=tuple(sorted(self._artifacts.values(), key=lambda item: item.path)),
            debian_build_packages=sorted_set(self._debian_build_packages),
        )

    def _previous(self, hashes: Collection[str]) -> list[PythonArtifact]:
        previous = self._request.previous.artifacts if self._request.previous else ()
        return [item for item in previous if item.sha256 in hashes]

    def _pin(
        self, wanted: Wanted, interpreter: Interpreter, preferred: Iterable[PythonArtifact], what: str
    ) -> tuple[str, ...]:
        """Pin one environment, and return the SHA-256 of each of its files. The last of `preferred` count most."""
        previous = self._request.previous.artifacts if self._request.previous else ()
        kept = [replace(item, install=False) for item in previous]
        kept += [replace(item, install=True) for item in preferred]
        request = self._request._replace(previous=replace(self.venv, artifacts=tuple(kept)))
        try:
            section = pin(request, wanted, (), interpreter)
        except EnvbuildError as error:
            error.hint = "; ".join(filter(None, (error.hint, f"this concerns {what}, which project = true brings")))
            raise
        self._debian_build_packages.update(section.debian_build_packages)
        for item in section.artifacts:
            known = self._artifacts.get((item.name, item.sha256), replace(item, install=False, check_requires=False))
            self._artifacts[item.name, item.sha256] = replace(known, tool=known.tool or item.install)
        return tuple(sorted(item.sha256 for item in section.artifacts if item.install))


def _debian_packages(packages: Sequence[LocalPackage], interpreter: Interpreter) -> list[str]:
    """Return what the packages' builds run in the sandbox."""
    needed = ["git"] if any(package.system.needs_git for package in packages) else []
    if any(package.system.needs_compiler for package in packages):
        needed += C_TOOLS if interpreter.conda else (*C_TOOLS, "python3-dev")
    return needed


def _warn_of_missing(packages: Sequence[LocalPackage], available: Collection[str], wanted: Wanted) -> None:
    """Warn if a package depends on others that the spec does not ask for, since `project` does not bring them."""
    for package in packages:
        own = Wanted(wanted.release)
        for requirement in package.requires:
            own.add(requirement, str(package.file))
        if missing := sorted({need.name for need in own.needs}.difference(available)):
            place = package.folder if package.folder.startswith(".") else f"./{package.folder}"
            progress.warn(
                f"{package.file} depends on {', '.join(missing)}, which the spec does not ask for; "
                f'add "{place}" to `packages` under [python]'
            )
