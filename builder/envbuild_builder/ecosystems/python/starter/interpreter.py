"""Choosing the version of Python for a project, among those that an image can have."""

import re
from collections.abc import Callable
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.readers.checks import read_toml, tool_table
from envbuild_builder.ecosystems.python.readers.poetry.notation import allows_python
from envbuild_builder.ecosystems.python.starter.environment import CondaOffer
from envbuild_builder.ecosystems.python.starter.survey import PYPROJECT, Survey
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_builder.ecosystems.python.wheel_tags import tag_ranks
from envbuild_builder.spec.releases import DEFAULT_RELEASE, RELEASES, Release, python_choices, python_minor


def rank_pythons(survey: Survey) -> dict[str, Release]:
    """Return the versions that the project allows, the best first, by what `python.version` would say.

    The best is the nearest to the version that the project pins. With no such pin, it is Debian's, unless an
    environment file brings Python anyway. Among equals, it is one that the classifiers list, or the nearest to the
    default.
    """
    allows, (_, pinned, _) = _allowed(survey)[1], _pinned(survey)
    choices = python_choices(lambda version: allows(version) and survey.conda.allows(version))
    if pinned and pinned > max(map(python_minor, python_choices())):
        newer = DEFAULT_RELEASE.with_python(f"3.{pinned}")
        if allows(newer.python_full) and survey.conda.allows(newer.python_full):
            choices[newer.python] = newer
    choices = choices or python_choices(survey.conda.allows) or python_choices()
    tables = (survey.top.table("project", None), tool_table(survey.top, "poetry"))
    classifiers = [table.values.get("classifiers") for table in tables]
    listed = f"{classifiers} {survey.text('setup.py')} {survey.text('setup.cfg')}"

    def unsuitability(version: str) -> tuple[int, ...]:
        minor, release = python_minor(version), choices[version]
        distance = 0 if pinned is None else abs(minor - pinned)
        if survey.conda.python is not None:
            return (distance, abs(minor - python_minor(DEFAULT_RELEASE.python)))
        return (distance, not _is_debians(release), f"Python :: {release.python}" not in listed)

    return {version: choices[version] for version in sorted(choices, key=unsuitability)}


def choose_python(survey: Survey, options: PythonOptions) -> tuple[str | None, Release]:
    """Return the `python.version` that suits the project best, with the release that has that Python, and note why.

    That is the first of `survey.pythons`, unless the project pins none and a later one has wheels for more of the
    locked packages. The version is None if the spec can leave it to the environment file.
    """
    required, allows = _allowed(survey)
    pin_file, pinned, problem = _pinned(survey)
    if problem:
        survey.left_out.append(problem)
    builds: dict[str, list[str]] = {}
    for version, wanted in survey.readings(options):
        builds[version] = _lacking_wheels(wanted)
        if pinned is not None or not builds[version]:
            break
    version = min(builds, key=lambda each: len(builds[each]), default=next(iter(survey.pythons)))
    release, conda = survey.pythons[version], survey.conda
    is_left_to_conda = _conda_may_choose(conda, allows, pinned)

    reason = f", which the project's range {required} allows" if required else ""
    if not allows(release.python_full):
        offer = f"{conda.file} asks for Python {conda.python}" if conda.python else "an image has 3.8 or later"
        survey.left_out.append(f"{PYPROJECT} needs Python {required}, and {offer}")
        return None if is_left_to_conda else version, release
    if release.python == f"3.{pinned}":
        reason = f", as {pin_file} asks"
    elif pinned is not None:
        problem = f"{pin_file} asks for Python 3.{pinned}, which the project or an image cannot have"
        survey.left_out.append(f"{problem}; the spec takes {release.python}, the nearest that the project allows")
    elif len(builds) > 1 and version != next(iter(builds)):
        reason = ", for which the most locked packages have wheels"
    if is_left_to_conda:
        survey.notes.append(f"the image has the Python that {conda.file} brings, which also sees conda's packages")
    else:
        origin = "" if _is_debians(release) and conda.python is None else " from conda-forge"
        survey.notes.append(f"the image has Python {version}{origin}{reason}")
    if names := builds.get(version):
        survey.notes.append(f"with no locked wheel for it, these are built from source: {', '.join(names)}")
    return None if is_left_to_conda else version, release


def _is_debians(release: Release) -> bool:
    return release in RELEASES.values()


def _conda_may_choose(conda: CondaOffer, allows: Callable[[str], bool], pinned: int | None) -> bool:
    """Return whether the Python of an environment file will suit the project without the spec naming a version.

    conda takes the newest Python that its other packages are built for, which may be a few versions behind the newest.
    """
    if conda.python is None:
        return False
    offered = [release.python_full for release in python_choices(conda.allows).values()]
    if len(offered) <= 1:
        return True
    oldest_likely = min(python_minor(DEFAULT_RELEASE.python), max(map(python_minor, offered)))
    return pinned is None and all(allows(version) for version in offered if python_minor(version) >= oldest_likely)


def _allowed(survey: Survey) -> tuple[str, Callable[[str], bool]]:
    """Return the range of versions that the project states, and a test of a version against it. A bad range has all."""
    standard = survey.top.table("project", None).string("requires-python") or ""
    poetry = tool_table(survey.top, "poetry").table("dependencies", None).string("python") or ""

    def allows(version: str) -> bool:
        try:
            return version in SpecifierSet(standard) and allows_python(poetry, version)
        except ValueError:
            return True

    return " and ".join(filter(None, (standard, poetry))), allows


def _pinned(survey: Survey) -> tuple[str, int | None, str]:
    """Return any file that pins one version of Python 3, that version's minor number, and what an image lacks of it."""
    requires = read_toml(survey.folder / "Pipfile").table("requires", None).values
    texts = {
        ".python-version": re.sub(r"#.*", "", survey.text(".python-version")),
        ".tool-versions": " ".join(re.findall(r"(?m)^python\s.*", survey.text(".tool-versions"))),
        "Pipfile": str(requires.get("python_version") or requires.get("python_full_version") or ""),
        "runtime.txt": survey.text("runtime.txt"),
    }
    for name, text in texts.items():
        if match := re.search(r"(?<![\d.])3\.(\d{1,2})", text):
            problem = f"{name} asks for PyPy, and an image has CPython" if "pypy" in text[: match.start()] else ""
            return name, int(match[1]), problem
    if unknown := texts[".python-version"].split():
        return "", None, f".python-version names {unknown[0]}, which is not a version of Python 3"
    return "", None, ""


def _lacking_wheels(wanted: Wanted) -> list[str]:
    """Return the locked packages that have files, none of which is a wheel that the guest can use."""
    ranks, names = tag_ranks(wanted.release), []
    for need in wanted.needs:
        with suppress(InvalidWheelFilename):
            tags = (tag for name in need.filenames if name.endswith(".whl") for tag in parse_wheel_filename(name)[3])
            if need.filenames and not any(tag in ranks for tag in tags):
                names.append(need.name)
    return sorted(names)
