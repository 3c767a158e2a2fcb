"""Choosing the version of Python for a project, among those that an image can have."""

import re
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.readers.checks import read_toml, tool_table
from envbuild_builder.ecosystems.python.readers.poetry.notation import allows_python
from envbuild_builder.ecosystems.python.starter.survey import PYPROJECT, Survey
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_builder.ecosystems.python.wheel_tags import tag_ranks
from envbuild_builder.spec.releases import RELEASES, Release


def choose_release(survey: Survey, options: PythonOptions) -> Release:
    """Return the release whose Python suits the project best, and note why.

    Among those that the project allows, that is the nearest to the version that it pins. With no such pin, it is the
    one for which the fewest locked packages must be compiled, then one that the classifiers list, then the newest.
    """
    readable = survey.readable(options)
    required, allowed = _allowed(survey)
    pin_file, pinned = _pinned(survey)
    classifiers = [
        table.values.get("classifiers")
        for table in (survey.top.table("project", None), tool_table(survey.top, "poetry"))
    ]
    listed = f"{classifiers} {survey.text('setup.py')} {survey.text('setup.cfg')}"
    builds = {release: _lacking_wheels(wanted) for release, wanted in readable.items()}

    def unsuitability(release: Release) -> tuple[int, ...]:
        distance = 0 if pinned is None else abs(int(release.python.partition(".")[2]) - pinned)
        unlisted = f"Python :: {release.python}" not in listed
        return (release not in readable, distance, len(builds.get(release, ())), unlisted, -release.number)

    release = min(allowed or RELEASES.values(), key=unsuitability)
    offered = " or ".join(sorted(each.python_full for each in RELEASES.values()))
    reason = f", which the project's range {required} allows" if required else ""
    if not allowed:
        survey.left_out.append(
            f"{PYPROJECT} needs Python {required}, and neither {offered.replace(' or ', ' nor ')} fits"
        )
        return release
    if release.python == f"3.{pinned}":
        reason = f", as {pin_file} asks"
    elif pinned is not None:
        problem = f"{pin_file} asks for Python 3.{pinned}, and an image can have {offered}"
        survey.left_out.append(f"{problem}; the spec takes {release.python}, the nearest that the project allows")
    elif any(len(other) > len(builds.get(release, ())) for other in builds.values()):
        reason = ", for which the most locked packages have wheels"
    survey.notes.append(f"the image has Python {release.python}{reason}")
    if names := builds.get(release):
        survey.notes.append(f"with no locked wheel for it, these are built from source: {', '.join(names)}")
    return release


def _allowed(survey: Survey) -> tuple[str, list[Release]]:
    """Return the range of versions that the project states, and the releases in it. A bad range has all."""
    standard = survey.top.table("project", None).string("requires-python") or ""
    poetry = tool_table(survey.top, "poetry").table("dependencies", None).string("python") or ""
    releases = list(RELEASES.values())
    with suppress(ValueError):
        releases = [each for each in releases if each.python_full in SpecifierSet(standard)]
        releases = [each for each in releases if allows_python(poetry, each.python_full)]
    return " and ".join(filter(None, (standard, poetry))), releases


def _pinned(survey: Survey) -> tuple[str, int | None]:
    """Return the file that pins one version of Python 3, and that version's minor number, if there is such a file."""
    requires = read_toml(survey.folder / "Pipfile").table("requires", None).values
    texts = {
        ".python-version": re.sub(r"#.*", "", survey.text(".python-version")),
        ".tool-versions": " ".join(re.findall(r"(?m)^python\s.*", survey.text(".tool-versions"))),
        "Pipfile": str(requires.get("python_version") or requires.get("python_full_version") or ""),
        "runtime.txt": survey.text("runtime.txt"),
    }
    for name, text in texts.items():
        if match := re.search(r"(?<![\d.])3\.(\d{1,3})", text):
            if "pypy" in text[: match.start()]:
                survey.left_out.append(f"{name} asks for PyPy, and an image has CPython")
            return name, int(match[1])
    if unknown := texts[".python-version"].split():
        survey.left_out.append(f".python-version names {unknown[0]}, which is not a version of Python 3")
    return "", None


def _lacking_wheels(wanted: Wanted) -> list[str]:
    """Return the locked packages that have files, none of which is a wheel that the guest can use."""
    ranks, names = tag_ranks(wanted.release), []
    for need in wanted.needs:
        with suppress(InvalidWheelFilename):
            tags = (tag for name in need.filenames if name.endswith(".whl") for tag in parse_wheel_filename(name)[3])
            if need.filenames and not any(tag in ranks for tag in tags):
                names.append(need.name)
    return sorted(names)
