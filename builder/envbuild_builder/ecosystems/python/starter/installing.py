"""Deciding whether `envbuild init` writes `project = true`."""

from dataclasses import replace

from envbuild_builder.ecosystems.python.local.managers import manager_of
from envbuild_builder.ecosystems.python.local.packages import local_packages, why_not_a_package, why_not_ready
from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.starter.survey import Survey
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_builder.spec.releases import Release
from envbuild_core.errors import InputError
from envbuild_core.text import count


def with_project(survey: Survey, options: PythonOptions, release: Release) -> PythonOptions:
    """Return `options` with `project` set if the project or its local packages can be installed, and say which."""
    folder, installing = survey.folder, options._replace(project=True)
    try:
        survey.read(options, release)
    except InputError:
        return options  # The caller reports this.
    try:
        wanted = replace(survey.read(installing, release), files=[])
        packages = local_packages(folder / "envbuild.toml", installing, wanted)
        reason = why_not_a_package(folder, installing, Wanted(release))
        if reason is None and (reason := why_not_ready(folder)):
            packages = []  # `project = true` would try to build the project too, and no sandbox would start.
    except InputError as error:
        survey.left_out.append(f"the project is not installed: {error.message}")
        return options

    if reason:
        survey.notes.append(f"the project is not installed, since {reason}; Python imports it from the workspace")
    manager = manager_of(installing)
    if not packages:
        if manager and why_not_a_package(folder, installing, Wanted(release)):
            survey.notes.append(f"project = true under [python] would put {manager.name} in the image")
        return options
    others = sum(package.folder != "." for package in packages)
    parts = [] if reason else ["the project"]
    if others:
        parts.append(count(others, "local package"))
    survey.notes.append(f"each sandbox installs {' and '.join(parts)} from the workspace, editable")
    if manager:
        survey.notes.append(f"{manager.name} is in the image, so `{manager.name} run` works there")
    if any(need.name in ("maturin", "setuptools-rust") for package in packages for need in package.build_needs):
        survey.left_out.append("the project's build downloads its crates, so a sandbox needs --allow-host @crates")
    return installing
