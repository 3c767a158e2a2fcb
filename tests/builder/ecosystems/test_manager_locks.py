"""Reading the files of Poetry, PDM and Pipenv. tests/lab/test_python_managers.py compares with the tools themselves."""

import json
import tomllib

import pytest
from support.samples.images import write_tree

from envbuild import InputError
from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.readers.pdm_lock import pdm_hashes
from envbuild_builder.ecosystems.python.readers.pipfile_lock import pipfile_hashes
from envbuild_builder.ecosystems.python.readers.poetry.lock import poetry_hashes
from envbuild_builder.ecosystems.python.readers.poetry.notation import allows_python, version_ranges
from envbuild_builder.ecosystems.python.readers.source import read_wanted
from envbuild_builder.ecosystems.python.wanted import Need
from envbuild_builder.spec.releases import RELEASES
from envbuild_core.parsing.tables import Table

POETRY = """
[tool.poetry]
name = "mine"
extras = { plots = ["Plot_Lib"] }
[tool.poetry.dependencies]
python = "^3.9"
top = { version = "^1.0", extras = ["more"] }
plot-lib = { version = "*", optional = true }
old = { version = "1.0", python = "<3.11" }
mac = { version = "*", platform = "darwin" }
[tool.poetry.dev-dependencies]
tester = "~1.0"
[tool.poetry.group.docs]
optional = true
dependencies = { writer = "1.*" }
"""
PDM = """
[project]
name = "mine"
dependencies = ["top[more]", "mac; sys_platform == 'darwin'"]
optional-dependencies = { plots = ["plot-lib"] }
[tool.pdm.dev-dependencies]
test = ["tester"]
"""
PIPFILE = '[packages]\nTop = "*"\n[dev-packages]\ntester = ">=1"\n[docs]\nwriter = "*"\n'


def table(text):
    return Table(tomllib.loads(text), None, None)


def package(name, more="", version="1.0"):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\npython-versions = "*"\n{more}\n'


def poetry(packages, version="2.1", project=POETRY):
    metadata = f'[metadata]\nlock-version = "{version}"\ncontent-hash = "{poetry_hashes(table(project))[0]}"\n'
    return {"poetry.lock": "".join(packages) + metadata, "pyproject.toml": project}


def pdm(packages, more='strategy = ["inherit_metadata"]', version="4.5.0", project=PDM):
    metadata = f'[metadata]\nlock_version = "{version}"\ncontent_hash = "{pdm_hashes(table(project))[0]}"\n{more}\n'
    return {"pdm.lock": metadata + "".join(packages), "pyproject.toml": project}


def pipenv(spec=6, **categories):
    meta = {"hash": {"sha256": pipfile_hashes(table(PIPFILE), [])[0]}, "pipfile-spec": spec, "sources": []}
    return {"Pipfile.lock": json.dumps({"_meta": meta, **categories}), "Pipfile": PIPFILE}


POETRY_LABELLED = [
    package("top", 'groups = ["main"]'),
    package("leaf", 'groups = ["main", "docs"]\nmarkers = { docs = "os_name == \'nt\'" }'),
    package("leaf", 'groups = ["main"]\nmarkers = "python_version >= \'3.12\'"', "2.0"),
    package("bonus", 'groups = ["main"]'),
    package("plot-lib", 'groups = ["main"]\nmarkers = "extra == \\"plots\\" and extra != \\"other\\""'),
    package("mac", 'groups = ["main"]\nmarkers = "sys_platform == \'darwin\'"'),
    package("tester", 'groups = ["dev"]'),
    package("writer", 'groups = ["docs"]'),
]
POETRY_GRAPH = [
    package(
        "Top",
        'dependencies = { leaf = "*", bonus = { version = "*", optional = true }, mac = { optional = true } }\n'
        'extras = { more = ["top[inner]"], inner = ["Bonus (>=1.0)"], unused = ["mac"] }',
    ),
    # Only this late dependency rules out the newer leaf.
    package(
        "bonus", 'dependencies.leaf = [{ version = "<2", python = "3.11" }, { version = "2.0", python = ">=3.12" }]'
    ),
    package("leaf", version="2.0"),
    *map(package, ("leaf", "plot_lib", "old", "mac", "tester", "writer")),
]
PDM_LABELLED = [
    package("top", 'groups = ["default"]'),
    package("top", 'groups = ["default"]\nextras = ["more"]'),
    package("bonus", 'groups = ["default"]'),
    package("mac", 'groups = ["default"]\nmarker = "sys_platform == \'darwin\'"'),
    package("plot-lib", 'groups = ["plots"]'),
    package("tester", 'groups = ["test"]'),
]
PDM_GRAPH = [
    package("top", "dependencies = [\"mac; os_name == 'nt'\"]"),
    package("top", 'extras = ["more"]\ndependencies = ["bonus", "top==1.0"]'),
    package("top", 'extras = ["unused"]\ndependencies = ["mac"]'),
    *map(package, ("bonus", "mac", "plot-lib", "tester")),
]
PDM_GROUPS = 'groups = ["default", "plots", "test"]\n'
ONE = {"version": "==1.0"}
PIPENV = pipenv(
    default={"top": ONE, "mac": {**ONE, "sys_platform": "== 'darwin'"}, "old": {**ONE, "markers": "os_name == 'nt'"}},
    develop={"tester": {**ONE, "markers": "'dev' in dependency_groups"}, "top": {"version": "==2.0"}},
    docs={"writer": ONE},
)


@pytest.fixture
def read(tmp_path):
    """`read(files)` gives what a spec asks for on Python 3.11 when `from` names the first of the files."""

    def read(files, groups=None, extras=()):
        options = PythonOptions((), write_tree(tmp_path, files) / next(iter(files)), groups, extras, ())
        return read_wanted(tmp_path / "envbuild.toml", RELEASES["bookworm"], options)

    return read


def pins(wanted):
    return sorted(need.requirement for need in wanted.needs if need.name != "pip")


def at_one(names):
    return sorted(f"{name}==1.0" for name in names.split())


@pytest.mark.parametrize(
    "files",
    [poetry(POETRY_LABELLED), poetry(POETRY_GRAPH, "2.0"), poetry(POETRY_GRAPH, "1.1")],
    ids=["2.1", "2.0", "1.1"],
)
def test_poetrys_lock_follows_groups_extras_and_markers(read, files):
    assert pins(read(files)) == at_one("top leaf bonus tester")
    assert pins(read(files, ("docs",), ("plots",))) == at_one("top leaf bonus writer plot-lib")


@pytest.mark.parametrize(
    "files",
    [pdm(PDM_LABELLED, PDM_GROUPS + 'strategy = ["inherit_metadata"]'), pdm(PDM_GRAPH, PDM_GROUPS, "4.3")],
    ids=["4.5", "4.3"],
)
def test_pdms_lock_gives_all_its_groups_unless_the_spec_chooses(read, files):
    assert pins(read(files)) == at_one("top bonus plot-lib tester")
    assert pins(read(files, ())) == at_one("top bonus")
    assert pins(read(files, (), ("plots",))) == at_one("top bonus plot-lib")


def test_pipenvs_lock_gives_its_categories_and_the_default_one_wins(read):
    assert pins(read(PIPENV)) == at_one("top tester")
    assert pins(read(PIPENV, ("docs",))) == at_one("top writer")


def test_an_entry_that_pipenv_left_unpinned_is_taken_and_named(read):
    wanted = read(pipenv(default={"top": {"version": "*"}, "leaf": {"version": ">=2"}}))
    assert pins(wanted) == ["leaf>=2", "top"]
    assert "does not pin top" in wanted.warnings[0]


def test_poetrys_tables_are_read_without_a_lock(read):
    assert pins(read({"pyproject.toml": POETRY})) == ["tester<1.1,>=1.0", "top[more]<2,>=1.0"]
    chosen = read({"pyproject.toml": POETRY}, ("docs",), ("plots",))
    assert pins(chosen) == ["plot-lib", "top[more]<2,>=1.0", "writer==1.*"]


def test_poetrys_table_only_adds_to_the_standard_one(read):
    project = '[project]\nname = "mine"\ndependencies = ["top>=1"]\n[dependency-groups]\nlint = ["linter"]\n'
    project += '[tool.poetry.dependencies]\ntop = "<3"\nstray = "*"\n'
    assert pins(read({"pyproject.toml": project})) == ["linter", "top<3", "top>=1"]


def test_a_local_folder_gives_its_dependencies_and_is_named(read):
    project = '[tool.poetry]\nname = "%s"\n[tool.poetry.dependencies]\n%s = { path = "%s" }\n'
    files = {"pyproject.toml": project % ("mine", "lib", "lib")}
    wanted = read(files | {"lib/pyproject.toml": project % ("lib", "mine", "..") + 'leaf = "1.0"'})
    assert pins(wanted) == ["leaf==1.0"]
    assert "lib is the local folder" in wanted.warnings[0]


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("^1.2.3", "1.2.3 1.9", "1.2.2 2.0 2.0a1"),
        ("^0.2.3", "0.2.9", "0.3"),
        ("^0.0.3", "0.0.3", "0.0.4"),
        ("^0.0", "0.0.9", "0.1"),
        ("^0", "0.9", "1"),
        ("~1.2.3", "1.2.9", "1.3"),
        ("~1", "1.9", "2"),
        ("~=1.2", "1.9", "2"),
        ("1.2.x", "1.2.5", "1.3"),
        (">= 1.2 < 1.5, != 1.3", "1.4", "1.3 1.5"),
        ("(^1.0 || ^3.0)", "1.5 3.1", "2.0"),
        ("1.2", "1.2.0", "1.2.1"),
    ],
)
def test_poetrys_ranges(text, inside, outside):
    need = Need("a", ranges=version_ranges(text))
    assert [each for each in f"{inside} {outside}".split() if need.allows(each)] == inside.split()


def test_a_bare_version_of_python_stands_for_all_its_patches():
    assert [allows_python(text, "3.11.2") for text in ("3.11", "3.10", "3.11.1", "~2.7 || ^3.4")] == [1, 0, 0, 1]


GIT = "git+ssh://git@a.test/b.git@c0ffee#subdirectory=d"
FILES = 'files = [{ file = "top-1.0.zip", hash = "sha256:AB" }, { file = "top-1.0.tar.gz", hash = "md5:cd" }]\n'
IN_MAIN, IN_DEFAULT = 'groups = ["main"]\n', 'groups = ["default"]\n'
POETRY_GIT = 'source = { type = "git", url = "git@a.test:b.git", resolved_reference = "c0ffee", subdirectory = "d" }'
PDM_GIT = 'git = "ssh://git@a.test/b.git"\nref = "main"\nrevision = "c0ffee"\nsubdirectory = "d"'


@pytest.mark.parametrize(
    ("files", "url", "hashes"),
    [
        (poetry([package("top", IN_MAIN + POETRY_GIT)]), GIT, ()),
        (pdm([package("top", IN_DEFAULT + PDM_GIT)]), GIT, ()),
        (
            pipenv(default={"top": {"git": "git+ssh://git@a.test/b.git@main", "ref": "c0ffee", "subdirectory": "d"}}),
            GIT,
            (),
        ),
        (
            poetry([package("top", IN_MAIN + FILES + 'source = { type = "file", url = "t.zip" }')]),
            "HERE/t.zip",
            ("sha256:ab",),
        ),
        (
            pdm([package("top", IN_DEFAULT + FILES + 'url = "file:///${PROJECT_ROOT}/t.zip"')]),
            "HERE/t.zip",
            ("sha256:ab",),
        ),
        (pipenv(default={"top": {"file": "t.zip", "hashes": ["sha256:ab"]}}), "HERE/t.zip", ("sha256:ab",)),
    ],
)
def test_a_package_from_git_or_a_file_keeps_its_commit_or_hash(read, tmp_path, files, url, hashes):
    need = read(files).needs[-1]
    assert (need.url, need.hashes) == (url.replace("HERE", tmp_path.as_uri()), hashes)


def test_the_hashes_of_an_old_poetry_lock_are_kept(read):
    files = poetry(POETRY_GRAPH, "1.1")
    files["poetry.lock"] += '[metadata.files]\nTop = [{ file = "top-1.0.zip", hash = "sha256:ab" }]'
    assert [need.identity for need in read(files).needs if need.hashes] == ["top==1.0 sha256:ab"]


def edited(files, old, new):
    assert any(old in text for text in files.values())
    return {name: text.replace(old, new) for name, text in files.items()}


@pytest.mark.parametrize(
    ("files", "problem", "hint"),
    [
        (edited(poetry(POETRY_LABELLED), "~1.0", "~2.0"), "out of date .* it has tester 1.0", "poetry lock"),
        (edited(poetry(POETRY_LABELLED), "~1.0", "*"), "out of date .* `content-hash`", "poetry lock"),
        (edited(pdm(PDM_LABELLED), '["tester"]', '["novel"]'), "out of date .* it lacks novel", "pdm lock"),
        (edited(PIPENV, ">=1", ">=2"), "out of date .* it has tester 1.0, .* >=2", "pipenv lock"),
        (poetry(POETRY_GRAPH[:1], "2.0"), "it lacks tester", "poetry lock"),
        (poetry(POETRY_LABELLED, "3.0"), "`lock-version` is 3.0", "upgrade envbuild"),
        (pdm([], version="4.6.0"), "`lock_version` is 4.6.0", "upgrade envbuild"),
        (pdm([], version="3.1"), "`lock_version` is 3.1", "pdm lock"),
        (pipenv(spec=7), "`pipfile-spec` is 7", "upgrade envbuild"),
        (poetry([package("top")]), "the package top: `groups` is missing", "poetry lock"),
        (poetry([package("top", IN_MAIN, "one")]), "the package top: Invalid version", "poetry lock"),
        (poetry([package("top", IN_MAIN + 'markers = "no"')]), "the package top: `no` is not a valid marker", "again"),
        (pdm([package("top", "files = [1]")]), "the package top: a value has the wrong type", "pdm lock"),
        (pipenv(default={"top": {}}), "the package top: `version` is missing", "pipenv lock"),
        (pdm([], 'targets = [{ platform = "windows_amd64" }]'), "none of `metadata.targets`", "--platform linux"),
        (pdm([], 'targets = [{ requires_python = "==3.13.*" }]'), "needs Python ==3.13", 'version = "3.13"'),
        (poetry(["<<<<<<< HEAD\n"]), "line 1 starts an unresolved merge conflict", "poetry lock"),
        ({"Pipfile.lock": "{"}, "is not a valid lock: .* line 1", "pipenv lock"),
        ({"poetry.lock": ""}, "has no pyproject.toml beside it", "own folder"),
        ({"pyproject.toml": POETRY.replace("~1.0", "~>1")}, "dev-dependencies.tester` is wrong", "poetry check"),
    ],
)
def test_a_bad_stale_or_newer_file_names_itself_the_entry_and_the_next_step(read, files, problem, hint):
    with pytest.raises(InputError, match=f"{next(iter(files))}.*{problem}") as caught:
        read(files)
    assert hint in caught.value.hint


def test_uvs_default_groups_are_taken_and_a_stale_lock_is_named(read):
    lock = "version = 1\n" + package("mine", 'source.virtual = "."\ndev-dependencies.test = [{ name = "tester" }]')
    lock += package("tester", 'source.registry = "https://a.test/simple"')
    project = '[project]\ndependencies = ["novel"]\n[tool.uv]\ndefault-groups = ["Test"]'
    wanted = read({"uv.lock": lock, "pyproject.toml": project})
    assert pins(wanted) == ["tester==1.0"]
    assert "out of date with pyproject.toml: it lacks novel" in wanted.warnings[0]
    assert pins(read({"uv.lock": lock}, ("dev",))) == []


def test_a_group_that_pdm_has_not_locked_is_an_error(read):
    with pytest.raises(InputError, match=r"`metadata\.groups` lacks `test`.*pdm lock --group default,test"):
        read(pdm(PDM_LABELLED, 'groups = ["default"]'), ("test",))


@pytest.mark.parametrize(
    ("files", "setting"),
    [
        (poetry(POETRY_LABELLED) | {"poetry.toml": 'installer.no-binary = ["top"]'}, "installer.no-binary"),
        (pdm(PDM_LABELLED, project=PDM + '[tool.pdm.options]\nsync = ["--prod"]'), "tool.pdm.options.sync"),
        ({"pyproject.toml": '[project]\n[tool.uv]\noverride-dependencies = ["a"]'}, "tool.uv.override-dependencies"),
        ({"uv.lock": "version = 1", "uv.toml": "no-binary = true"}, "no-binary"),
    ],
)
def test_a_setting_that_is_not_honoured_is_named(read, files, setting):
    assert any(f"`{setting}` is not honoured" in warning for warning in read(files).warnings)


def test_a_file_in_which_a_tool_keeps_passwords_is_not_exported(read):
    wanted = read(pdm(PDM_LABELLED) | {"pdm.toml": '[pypi]\npassword = "hunter2"'})
    assert {file.name for file in wanted.files} == {"pdm.lock", "pyproject.toml"}
