"""`lock --fix` with the real uv, npm and apt, and with mirrors on loopback."""

import json
import shutil

import pytest
from support.commands import envbuild
from support.samples.flaws import flaw, import_flaws
from support.samples.images import SITE, write_tree
from support.samples.images import wheel as installed_wheel
from support.servers.debian import DebianMirror
from support.servers.mirrors import Mirror

from envbuild import HostError, InputError, lock
from envbuild._images.lock_fix import judge
from envbuild._images.lock_fix.built_image import flaws_outside
from envbuild_attest.policy.vex.identity import ImageIdentity
from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.folder import FolderTree
from envbuild_builder.ecosystems.debian import resolver
from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.fetch.fetcher import fetch_all
from envbuild_builder.lock import update
from envbuild_builder.lock.file import read_lock

pytestmark = pytest.mark.slow


@pytest.fixture
def no_debian(monkeypatch):
    """Leave the base system out of locks, which spares a test apt's time."""
    monkeypatch.setattr(update, "RESOLVING_ORDER", (ECOSYSTEMS["python"], ECOSYSTEMS["npm"]))


def moves(result):
    return {change.name: (change.old, change.new) for change in result.changes}


def left(result):
    return {package.name: package.reason for package in result.unfixed}


@pytest.mark.usefixtures("no_debian")
class TestPython:
    def test_a_package_goes_to_the_oldest_accepted_version_and_nothing_else_moves(self, project, index, home):
        index.wheel("app", "1.0", ["lib"])
        index.wheel("lib", "1.0")
        lock(project.write('[python]\npackages = ["app"]').folder)
        index.wheel("app", "2.0", ["lib"])
        for version in ("1.1", "1.2", "1.3", "1.4rc1", "1.5", "2.0"):
            index.wheel("lib", version)
        index.wheel("lib", "1.4", python=">=4")
        import_flaws(home, flaw("PyPI", "lib", "1.2"), flaw("PyPI", "lib", "1.3", introduced="1.2"))
        (project.folder / "other.toml").write_text('[advisories]\nignore = [{ id = "TEST-lib-1.2", reason = "no" }]')
        assert not lock(project.folder, fix=True, policy=project.folder / "other.toml").changed
        home.policy.write_text('[packages]\ndeny = ["pkg:pypi/lib@1.3"]')

        result = lock(project.folder, fix=True)
        assert moves(result) == {"lib": ("1.0", "1.5")}
        assert [(each.name, each.new, each.advisories) for each in result.fixed] == [("lib", "1.5", ("TEST-lib-1.2",))]
        assert not lock(project.folder).changed
        index.server.requests.clear()
        assert not lock(project.folder, fix=True).changed
        assert index.server.requests == []

    def test_what_has_to_move_too_moves_as_little_as_it_can_and_never_back(self, project, index, home):
        index.wheel("app", "0.1")
        index.wheel("app", "1.0", ["lib<2"])
        index.wheel("lib", "1.0")
        lock(project.write('[python]\npackages = ["app"]').folder)
        index.wheel("lib", "2.0")
        index.wheel("app", "1.1", ["lib<2"])
        for version in ("1.2", "1.3", "3.0"):
            index.wheel("app", version, ["lib"])
        import_flaws(home, flaw("PyPI", "lib", "2.0"))
        assert moves(lock(project.folder, fix=True)) == {"lib": ("1.0", "2.0"), "app": ("1.0", "1.2")}

    def test_what_cannot_be_fixed_is_explained_and_the_rest_is_fixed(self, project, index, home):
        names = ["held", "absent", "evil", "capped", "lure", "easy"]
        for name in names:
            index.wheel(name, "1.0")
        index.wheel("capper", "1.0", ["capped<2"])
        lock(project.write(f"[python]\npackages = {json.dumps(['held<2', 'capper', *names])}").folder)
        for name in ("held", "capped", "easy", "stranger"):
            index.wheel(name, "2.0")
        index.wheel("lure", "2.0", ["stranger"])
        malware = [flaw("PyPI", name, None, id_=f"MAL-{name}") for name in ("evil", "stranger")]
        import_flaws(home, *malware, *(flaw("PyPI", name, "2.0") for name in names if name != "evil"))

        result = lock(project.folder, fix=True)
        assert moves(result) == {"easy": ("1.0", "2.0")}
        assert left(result) == {"absent": "not-on-mirror", "evil": "no-fix"} | dict.fromkeys(
            ("held", "capped", "lure"), "constraint"
        )
        said = {package.name: package.message for package in result.unfixed}
        assert said["held"] == "2.0 fixes it, but the spec asks for held<2"
        assert "capper" in said["capped"]
        assert "stranger 2.0, which the policy refuses too" in said["lure"]

    @pytest.mark.parametrize(
        ("header", "command"),
        [
            ("", None),
            ("#    uv pip compile in.txt -o deps/pins.txt\n", "uv pip compile in.txt -o deps/pins.txt {}"),
            ("#    pip-compile --generate-hashes ; rm x\n", "(cd ./deps && pip-compile --generate-hashes ';' rm x {})"),
        ],
    )
    def test_pinned_requirements_are_left_to_the_tool_that_wrote_them(
        self, header, command, project, index, home, monkeypatch
    ):
        index.wheel("lib", "1.0")
        index.wheel("lib", "1.1")
        project.write('[python]\nfrom = "deps/pins.txt"', {"deps/pins.txt": f"{header}lib==1.0\n"})
        import_flaws(home, flaw("PyPI", "lib", "1.1"))
        monkeypatch.chdir(project.folder)
        (unfixed,) = lock(fix=True).unfixed
        assert unfixed.reason == "project-lock"
        assert unfixed.command == (command and command.format("--upgrade-package lib==1.1"))

    def test_what_only_an_image_shows_is_traced_to_what_carries_it(self, project, index, home, tmp_path, monkeypatch):
        index.wheel("app", "1.0")
        index.wheel("last", "1.0")
        built = read_lock(lock(project.write('[python]\npackages = ["app", "last"]').folder).path)
        index.wheel("app", "1.1")
        index.wheel("app", "1.2")
        import_flaws(home, flaw("PyPI", "inner", "2.0"))
        assert "has not been built here" in lock(project.folder, fix=True).unchecked[0]

        inner = "Metadata-Version: 2.1\nName: inner\nVersion: 1.0\n"
        files = {"srv/site-packages/inner-1.0.dist-info/METADATA": inner}
        for name in ("app", "last"):
            vendored = f"{name}/_vendor/inner-1.0.dist-info/METADATA"
            files |= installed_wheel(name, "1.0") | {f"{SITE}/{vendored}": inner}
            files[f"{SITE}/{name}-1.0.dist-info/RECORD"] += f"{vendored},,\n"
        inventory = scan_tree(FolderTree(write_tree(tmp_path / "root", files)))
        monkeypatch.setattr(
            judge, "hidden_flaws", lambda _, *rest: list(flaws_outside(built, inventory, ImageIdentity(), *rest))
        )
        result = lock(project.folder, fix=True)
        assert [(each.name, each.new, each.checked) for each in result.fixed] == [("app", "1.2", False)]
        assert left(result) == {"last": "inside-package", "inner": "not-locked"}


@pytest.mark.usefixtures("no_debian")
class TestNpm:
    def test_a_package_and_only_the_dependants_that_hold_it_back_move(self, project, registry, home):
        def add(version, wanted):
            registry.add("top", version, dependencies={"@team/mid": wanted, "other": "^1"})

        add("1.0.0", "1.0.0")
        registry.add("@team/mid", "1.0.0", dependencies={"leaf": "1.0.0"})
        for name in ("leaf", "other", "held"):
            registry.add(name, "1.0.0")
        lock(project.write('[npm]\npackages = ["top@^1", "held@~1.0.0"]').folder)
        for name in ("leaf", "other", "held"):
            for version in ("1.1.0", "1.2.0", "1.3.0"):
                registry.add(name, version)
        for version, leaf in (("1.1.0", "1.0.0"), ("1.2.0", "^1.2.0"), ("1.3.0", "^1.3.0")):
            registry.add("@team/mid", version, dependencies={"leaf": leaf})
            add(version, version)
        import_flaws(home, flaw("npm", "leaf", "1.1.0"), flaw("npm", "held", "1.1.0"))

        result = lock(project.folder, fix=True)
        assert moves(result) == dict.fromkeys(("leaf", "@team/mid", "top"), ("1.0.0", "1.2.0"))
        assert [each.message for each in result.unfixed] == ["1.1.0 fixes it, but the spec asks for held@~1.0.0"]

    def test_the_projects_own_lock_is_left_to_its_manager(self, project, registry, home, monkeypatch):
        registry.add("OldName", "1.0.0")
        registry.add("OldName", "1.1.0")
        manifest = {"dependencies": {"OldName": "^1"}}
        leaf = {"version": "1.0.0", "integrity": registry.versions["OldName"]["1.0.0"]["dist"]["integrity"]}
        own = {"lockfileVersion": 3, "packages": {"": manifest, "node_modules/OldName": leaf}}
        files = {"package.json": json.dumps(manifest), "package-lock.json": json.dumps(own)}
        monkeypatch.chdir(project.write('[npm]\nfrom = "package-lock.json"', files).folder)
        import_flaws(home, flaw("npm", "OldName", "1.1.0"))
        (unfixed,) = lock(fix=True).unfixed
        assert (unfixed.reason, unfixed.command) == ("project-lock", "npm update --package-lock-only OldName")


def add_kernel(mirror, number):
    name, version = f"linux-image-6.12.{number}-cloud-amd64", f"6.12.{number}-1"
    mirror.add(name, version, Source=f"linux-signed-amd64 (6.12.{number}+1)", Built_Using=f"linux (= {version})")
    mirror.add("linux-image-cloud-amd64", version, Depends=name)
    return name


def add_tool(mirror, version, needs):
    mirror.add("tool", version, Depends=f"libtool1 (= {version}), helper (>= {needs})")
    mirror.add("libtool1", version, Source="tool")


@pytest.fixture
def debian(tmp_path, peer, monkeypatch):
    """A whole Debian archive of empty packages, and in `snapshots` the snapshot archive."""
    mirror = DebianMirror(tmp_path / "debian", peer, ["trixie", "trixie-updates", "trixie-security"])
    for name in {*resolver._BASE[1:], *resolver._TOOLS, resolver._WHEEL_INSTALLER}:
        mirror.add(name, "1", {"usr/bin/busybox": b"seed"}, Essential="yes" if name == "bash" else "no")
    with mirror.running(), Mirror().running() as mirror.snapshots:
        addresses = {"DEBIAN": mirror.url, "DEBIAN_SECURITY": mirror.url, "DEBIAN_SNAPSHOT": mirror.snapshots.url}
        for name, value in (
            {f"ENVBUILD_MIRROR_{key}": url for key, url in addresses.items()} | mirror.trusted()
        ).items():
            monkeypatch.setenv(name, value)
        yield mirror


def test_debian_packages_and_the_kernel_move_and_pins_that_the_mirror_dropped_stay(project, debian, home):
    for name in ("helper", "bystander", "held"):
        debian.add(name, "1")
    add_tool(debian, "1", needs="1")
    first_kernel = add_kernel(debian, 1)
    debian.publish()
    before = read_lock(lock(project.write('[debian]\npackages = ["tool", "bystander", "held=1"]').folder).path)

    for name in ("helper", "bystander", "held"):
        debian.add(name, "2")
        debian.add(name, "3")
    add_tool(debian, "2", needs="2")
    add_tool(debian, "3", needs="3")
    second_kernel, _ = add_kernel(debian, 2), add_kernel(debian, 3)
    path, data = debian.drop("bystander", "1")
    debian.snapshots.files[f"/debian/{before.sections['debian'].date}{path}"] = data
    debian.publish()
    import_flaws(home, *(flaw("Debian:13", *each) for each in (("tool", "2"), ("held", "2"), ("linux", "6.12.2-1"))))
    home.policy.write_text('[advisories]\nkernel = "deny"')

    said = envbuild("lock", "--fix", "--json", cwd=project.folder, status=3).stdout
    (result,) = json.loads(said)["locks"]
    assert {each["name"]: each["new"] for each in result["changes"]} == {
        **dict.fromkeys(("tool", "libtool1", "helper"), "2"),
        first_kernel: None,
        second_kernel: "6.12.2-1",
    }
    assert {each["name"] for each in result["fixed"]} == {"tool", "libtool1", first_kernel}
    assert [each["message"] for each in result["unfixed"]] == ["2 fixes it, but the spec asks for held=1"]

    shutil.rmtree(home.cache / "downloads")
    (kept,) = [each for each in read_lock(project.spec.lock_path).artifacts() if each.name == "bystander"]
    assert kept.date == before.sections["debian"].date
    assert fetch_all([kept], home)[kept.sha256].read_bytes() == data


def test_fixing_needs_advisories_and_cannot_go_with_checking(project):
    folder = project.write("").folder
    with pytest.raises(HostError, match="advisories update"):
        lock(folder, fix=True)
    with pytest.raises(InputError, match="cannot upgrade"):
        lock(folder, fix=True, check=True)
    with pytest.raises(InputError, match="add --fix"):
        lock(folder, policy="policy.toml")
