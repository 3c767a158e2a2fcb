"""envbuild locks the files that Poetry, PDM, Pipenv and uv install, and a guest has the packages that they install.

Each tool is installed at a pinned version from the user's own index. It then locks and installs a small project, with
none of the user's configuration. The projects whose locks are compared use indexes on loopback. Those that run in a
guest need real backends, so they use the tool's default index.
"""

import json
import os
import re
import subprocess
import sys
import zipfile
from importlib.metadata import distributions

import pytest
from packaging.utils import canonicalize_name
from support.commands import envbuild
from support.samples.images import write_tree
from support.samples.packages import BACKEND, source_files, wheel
from support.servers.mirrors import PythonIndex
from support.servers.registry import Reply, serving
from support.workspaces import git, repository
from uv import find_uv_bin

from envbuild import InputError
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.ecosystems.python.readers.poetry.notation import version_ranges
from envbuild_builder.ecosystems.python.wanted import Need
from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.fetch.fetcher import fetch_all
from envbuild_builder.spec.releases import RELEASES
from envbuild_builder.specfile.loading import load_spec

PYTHON = "{}.{}".format(*sys.version_info)
pytestmark = pytest.mark.skipif(
    PYTHON not in [each.python for each in RELEASES.values()], reason="no image has this host's version of Python"
)

POETRY = """
[tool.poetry]
name = "mine"
version = "1"
description = ""
authors = []
extras = { plots = ["plotter"] }
source = [{ name = "main", url = "<MAIN>" }, { name = "team", url = "<TEAM>", priority = "explicit" }]
[tool.poetry.dependencies]
python = "^3.9"
top = { version = "^1.0", extras = ["more"] }
native = "*"
forked = [{ version = "^1.0", python = "<3.10" }, { version = "^2.0", python = ">=3.10" }]
inhouse = { version = "*", source = "team" }
plotter = { version = "*", optional = true }
branchy = { git = "<GIT>", branch = "main" }
linked = { url = "<LINK>" }
vendored = { path = "vendored-1.0-py3-none-any.whl" }
[tool.poetry.group.test.dependencies]
tester = "^1.0 || ^3.0"
[tool.poetry.group.docs]
optional = true
dependencies = { writer = "*" }
"""
STANDARD = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.9"
dependencies = ["top[more]", "native", "forked", "inhouse", "branchy @ git+<GIT>@main", "linked @ <LINK>"]
optional-dependencies = { plots = ["plotter"] }
[dependency-groups]
test = ["tester"]
docs = ["writer"]
"""
POETRY_2 = f"""{STANDARD}
[tool.poetry]
source = [{{ name = "main", url = "<MAIN>" }}, {{ name = "team", url = "<TEAM>", priority = "explicit" }}]
dependencies = {{ inhouse = {{ source = "team" }} }}
group.docs.optional = true
"""
PDM = f"""{STANDARD}
[tool.pdm]
distribution = false
source = [{{ name = "pypi", url = "<MAIN>" }}, {{ name = "team", url = "<TEAM>", include_packages = ["inhouse"] }}]
"""
OLD_PDM = PDM.replace("[dependency-groups]", "[tool.pdm.dev-dependencies]")
UV = f"""{STANDARD}
[tool.uv]
default-groups = ["test"]
sources.inhouse = {{ index = "team" }}
index = [{{ url = "<MAIN>", default = true }}, {{ name = "team", url = "<TEAM>", explicit = true }}]
"""
PIPFILE = """
source = [{ name = "main", url = "<MAIN>", verify_ssl = false }, { name = "team", url = "<TEAM>", verify_ssl = false }]
[packages]
Top = { version = "*", extras = ["more"] }
native = "*"
absent = { version = "*", sys_platform = "== 'win32'" }
inhouse = { version = "*", index = "team" }
branchy = { git = "<GIT>", ref = "main" }
linked = { file = "<LINK>" }
[dev-packages]
tester = "*"
[docs]
writer = "*"
"""
# PDM does not work with hishel 2, which its requirements allow.
PDM_TOOL = "pdm==2.29.4 hishel==1.4.0"
# The tools need more of a build backend than envbuild does: the wheel's name.
BACKEND_END = '    return f"{name}-{version}-py3-none-any.whl"\n'
DOCS = 'groups = ["docs"]\nextras = ["plots"]'
POETRY_RUNS = {"": "install --no-root", DOCS: "install --no-root --only main,docs --extras plots"}
PDM_RUNS = {"": "sync", DOCS: "sync --group docs,plots"}
PIPENV_RUNS = {"": "sync --dev", 'groups = ["docs"]': "sync --categories packages,docs"}
# For each case: the tool, the project, its lock, the command that makes that, and how to install each spec's choices.
CASES = {
    "poetry.lock 2.1": ("poetry==2.5.1", POETRY, "poetry.lock", "lock", POETRY_RUNS),
    "poetry.lock 2.1, standard tables": ("poetry==2.5.1", POETRY_2, "poetry.lock", "lock", POETRY_RUNS),
    "poetry.lock 2.0": ("poetry==1.8.5", POETRY, "poetry.lock", "lock", POETRY_RUNS),
    "pdm.lock": (PDM_TOOL, PDM, "pdm.lock", "lock --group :all", PDM_RUNS),
    "pdm.lock without labels": (PDM_TOOL, OLD_PDM, "pdm.lock", "lock -G :all -S no_inherit_metadata", PDM_RUNS),
    "Pipfile.lock": ("pipenv==2026.10.3", PIPFILE, "Pipfile.lock", "lock", PIPENV_RUNS),
    "uv.lock": (
        "uv",
        UV,
        "uv.lock",
        "lock",
        {"": "sync --active", DOCS: "sync --active --no-default-groups --group docs --extra plots"},
    ),
}


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """`tool("poetry==2.5.1")` is the path of that program, in a virtual environment of its own."""
    folder, own = tmp_path_factory.mktemp("tools"), dict(os.environ)

    def install(requirement):
        if requirement == "uv":
            return find_uv_bin()
        venv = folder / re.sub(r"\W+", "-", requirement)
        if not venv.exists():
            for command in (
                ["venv", "--python", sys.executable, venv],
                ["pip", "install", "--python", venv, *requirement.split()],
            ):
                subprocess.run([find_uv_bin(), "--quiet", *command], env=own, cwd=folder, check=True)
        return venv / "bin" / re.split(r"\W", requirement)[0]

    return install


def publish(index, name, version, requires=(), tag="py3-none-any", origin="main"):
    """Publish a wheel whose module tells it from every other file."""
    text = f"# {origin} {version} {tag}\n"
    index.wheel(name, version, requires, tag=tag, files={f"{name}.py": text})


@pytest.fixture
def places(tmp_path, monkeypatch):
    """The main index, a private one and a git repository. The user has configured both indexes."""
    with PythonIndex().running() as main, PythonIndex().running() as team, serving(git_answer(tmp_path)) as host:
        for name in ("pip", "bonus", "absent", "plotter", "writer", "unused"):
            publish(main, name, "1.0")
        for name in ("leaf", "forked", "tester"):
            publish(main, name, "1.0")
            publish(main, name, "2.0")
        requires = ["leaf<2", 'bonus; extra == "more"', 'unused; extra == "other"', 'absent; sys_platform == "win32"']
        filename, data = wheel("top", "1.0", requires)
        main.add(filename, with_extras(data, tmp_path))
        for tag in ("py3-none-any", "cp39-abi3-manylinux2014_x86_64", "cp39-abi3-win_amd64"):
            publish(main, "native", "1.0", tag=tag)
        publish(main, "inhouse", "9.0")
        publish(team, "inhouse", "1.0", origin="team")
        publish(team, "linked", "1.0", origin="team")
        origin = repository(
            tmp_path / "origin.git", source_files("branchy", "1.0") | {"backend.py": BACKEND + BACKEND_END}
        )
        monkeypatch.setenv("ENVBUILD_MIRROR_PYTHON", f"{main.url} {team.url}")
        link = f"{team.server.url}/files/linked-1.0-py3-none-any.whl"
        yield main, origin, {"<MAIN>": main.url, "<TEAM>": team.url, "<GIT>": f"{host.url}/origin.git", "<LINK>": link}


def git_answer(folder):
    """Return the function with which `serving` gives out the repositories in `folder`, through git's CGI program."""

    def answer(request):
        path, _, query = request.path.partition("?")
        variables = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(folder), "GIT_HTTP_EXPORT_ALL": "1"}
        variables |= {"REQUEST_METHOD": request.method, "PATH_INFO": path, "QUERY_STRING": query}
        variables |= {"CONTENT_TYPE": request.headers.get("Content-Type", "")}
        output = subprocess.run(["git", "http-backend"], env=variables, input=request.body, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(int(headers.pop("Status", "200")[:3]), body, headers)

    return answer


def with_extras(data, folder):
    """Return a wheel with its extras declared, which the tools insist on."""
    (folder / "plain.whl").write_bytes(data)
    with zipfile.ZipFile(folder / "plain.whl") as plain, zipfile.ZipFile(folder / "full.whl", "w") as full:
        for name in plain.namelist():
            more = b"Provides-Extra: more\nProvides-Extra: other\n" if name.endswith("METADATA") else b""
            full.writestr(name, plain.read(name) + more)
    return (folder / "full.whl").read_bytes()


def run(program, arguments, project, venv, index=None):
    """Run a tool on a new virtual environment, with no configuration but the project's and no check for updates."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--clear", venv], check=True)
    environment = {"PATH": f"{venv}/bin:/usr/bin:/bin", "HOME": str(venv.parent / "user"), "VIRTUAL_ENV": str(venv)}
    environment |= {"PDM_CHECK_UPDATE": "false", "PDM_IGNORE_SAVED_PYTHON": "1"}
    environment |= {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring", "VIRTUALENV_NO_PERIODIC_UPDATE": "1"}
    environment |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    if index:
        environment |= {"PDM_PYPI_URL": index.url, "PIP_INDEX_URL": index.url}
    else:
        environment |= {
            name: value for name, value in os.environ.items() if re.search("CERT|CA_BUNDLE|(?i:_proxy)", name)
        }
    environment |= {
        "UV_PYTHON_DOWNLOADS": "never",
        "GIT_ALLOW_PROTOCOL": "http:file",
        "XDG_CONFIG_DIRS": str(venv.parent / "user"),
    }
    result = subprocess.run([program, *arguments.split()], cwd=project, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def installed(venv):
    """Return the version of each package in a virtual environment, and the text of its module."""
    (site,) = venv.glob("lib/*/site-packages")
    found = {canonicalize_name(each.name): each.version for each in distributions(path=[str(site)])}
    return {name: (version, (site / f"{name}.py").read_text()) for name, version in found.items() if name != "pip"}


def locked(project, source, choices, home):
    """Return the same for the files that envbuild locks."""
    spec = f'name = "a"\n[python]\nversion = "{PYTHON}"\nfrom = "{source}"\n{choices}'
    spec = load_spec(write_tree(project, {"envbuild.toml": spec}) / "envbuild.toml")
    section = ECOSYSTEMS["python"].resolve(LockRequest(spec, home, None, frozenset(), {}))
    assert "127.0.0.1" not in json.dumps(section.to_json())
    artifacts = [each for each in section.artifacts if each.install and each.name != "pip"]
    paths, found = fetch_all(artifacts, home), {}
    for each in artifacts:
        if each.commit:
            text = git(project.parent / "origin.git", "show", f"{each.commit}:{each.name}.py")
        else:
            text = zipfile.Path(paths[each.sha256], f"{each.name}.py").read_text()
        found[each.name] = (each.version, text)
    return found


@pytest.mark.parametrize("case", CASES)
def test_what_is_locked_is_what_the_tool_installs(tool, places, tmp_path, home, case):
    requirement, text, lock, locking, runs = CASES[case]
    main, origin, addresses = places
    for placeholder, address in addresses.items():
        text = text.replace(placeholder, address)
    name = "Pipfile" if lock == "Pipfile.lock" else "pyproject.toml"
    project, venv = write_tree(tmp_path / "project", {name: text}), tmp_path / "venv"
    filename, data = wheel("vendored", "1.0")
    (project / filename).write_bytes(data)
    run(tool(requirement), locking, project, venv, main)
    if name == "pyproject.toml":
        # Until something newer is published, the project's own tables give what its lock does.
        assert locked(project, name, DOCS, home) == locked(project, lock, DOCS, home)

    publish(main, "leaf", "1.5")
    write_tree(origin, {"branchy.py": "# later\n"})
    git(origin, "commit", "--all", "--message=Later")
    for choices, installing in runs.items():
        run(tool(requirement), installing, project, venv, main)
        expected = installed(venv)
        assert {"top", "bonus", "native", "inhouse", "branchy", "linked"} <= expected.keys()
        assert locked(project, lock, choices, home) == expected

    if lock != "uv.lock":
        (project / name).write_text(text.replace("native", "novel"))
        with pytest.raises(InputError, match=f"{lock} is out of date with {name}: it lacks novel"):
            locked(project, lock, "", home)


BACKENDS = {
    "flit_core.buildapi": "flit-core",
    "hatchling.build": "hatchling",
    "pdm.backend": "pdm-backend",
    "poetry.core.masonry.api": "poetry-core",
    "uv_build": "uv-build",
}


def packaged(name, backend, more=""):
    """Return the files of a package that has a command of its own name."""
    return {
        "pyproject.toml": f"""
            [build-system]
            requires = ["{BACKENDS[backend]}"]
            build-backend = "{backend}"
            [project]
            name = "{name}"
            description = ""
            version = "1.2"
            requires-python = ">=3.11,<4"
            scripts = {{ {name} = "{name}:main" }}
            {more}
        """,
        f"src/{name}/__init__.py": "def main(): print(__file__)",
    }


# Hatchling needs a newer `packaging` than this.
NEEDS = 'dependencies = ["packaging<24", {}]\n'
TESTS = '[dependency-groups]\ndev = ["pytest"]\n'
# For each manager: the tool, its commands, the project's backend and tables, and more files.
PROJECTS = {
    "uv": (
        "uv",
        ["sync --active"],
        "hatchling.build",
        NEEDS.format('"member"') + TESTS + '[tool.uv]\nworkspace.members = ["member"]\nsources.member.workspace = true',
        {},
    ),
    "poetry": (
        "poetry==2.5.1",
        ["install"],
        "poetry.core.masonry.api",
        NEEDS.format('"member"') + TESTS + '[tool.poetry.dependencies]\nmember = { path = "member", develop = true }',
        {},
    ),
    "pdm": (
        PDM_TOOL,
        ["install"],
        "pdm.backend",
        NEEDS.format('"member @ file:///${PROJECT_ROOT}/member"') + TESTS + "[tool.pdm]\ndistribution = true",
        {},
    ),
    "pipenv": (
        "pipenv==2026.10.3",
        ["lock", "sync --dev"],
        "flit_core.buildapi",
        NEEDS.format(""),
        {
            "Pipfile": '[packages]\nmine = { path = ".", editable = true }\n'
            'member = { path = "./member", editable = true }\n[dev-packages]\npytest = "*"\npackaging = "<24"'
        },
    ),
}
LISTING = (
    "import json, importlib.metadata as m; print(json.dumps({d.name.lower(): d.version for d in m.distributions()}))"
)
TEST = "import member, mine, sys\ndef test_it(): assert sys.prefix == '/opt/venv'"


@pytest.mark.parametrize("manager", PROJECTS)
def test_a_guest_has_what_the_tool_installs_and_the_tool_works_there(tool, tmp_path, in_workshop, manager):
    requirement, commands, backend, tables, files = PROJECTS[manager]
    project = write_tree(
        tmp_path / f"{manager}-lab", {**packaged("mine", backend, tables), **files, "test_it.py": TEST}
    )
    write_tree(project / "member", packaged("member", "uv_build", 'dependencies = ["six==1.16.0"]'))
    for command in commands:
        run(tool(requirement), command, project, tmp_path / "venv")
    expected = json.loads(subprocess.check_output([tmp_path / "venv/bin/python", "-Ic", LISTING]))
    assert {"mine", "member", "six", "pytest"} <= expected.keys()

    for command in ("init", "lock", "sign"):
        envbuild(command, cwd=project)
    script = f"python -Ic '{LISTING}'; mine; member; {manager} run pytest -q -p no:cacheprovider"
    result = envbuild(
        "run", "--workspace", ".", "--drift", "--report", tmp_path / "report", "--", "sh", "-ec", script, cwd=project
    )
    listing, *commands, _, summary = result.stdout.splitlines()
    assert {name: version for name, version in json.loads(listing).items() if name != "pip"} == expected
    assert commands == ["/workspace/src/mine/__init__.py", "/workspace/member/src/member/__init__.py"]
    assert summary.startswith("1 passed")
    assert "no package or model changed" in result.stderr
    assert json.loads((tmp_path / "report").read_text())["changes"] is None


def test_ranges_mean_what_they_mean_to_poetry(tool):
    bases = ("0", "0.0", "0.0.3", "0.2", "0.2.3", "1", "1.2", "1.2.3", "1.2.3.4", "1.2b1")
    ranges = [operator + base for operator in ("", "^", "~", ">", ">= ", "<", "<=", "!=", "==") for base in bases]
    ranges += ["*", "1.*", "!=1.2.*", "~=1", "~=1.2", "~=1.2.3", ">=1 <2", "^0.2 || ^1.2", "<1 | >1.2,!=2"]
    versions = ["0.0.3", "0.0.4", "0.1", "0.2.3", "0.3", "1", "1.2", "1.2.3", "1.2.3.5", "1.2.9", "1.3", "2", "2.1"]
    script = (
        "import json, sys; from poetry.core.constraints.version import Version, parse_constraint\n"
        "ranges, versions = json.load(sys.stdin)\n"
        "print(json.dumps({r: [v for v in versions if parse_constraint(r).allows(Version.parse(v))] for r in ranges}))"
    )
    python = tool("poetry==2.5.1").with_name("python")
    theirs = subprocess.check_output([python, "-c", script], input=json.dumps([ranges, versions]), text=True)
    ours = {text: [each for each in versions if Need("a", ranges=version_ranges(text)).allows(each)] for text in ranges}
    assert ours == json.loads(theirs)
