"""OSV's records are imported into the database, and matched against an inventory."""

import json
import re
import subprocess
import zipfile

import pytest
from support.advisories import dump
from support.commands import envbuild, envbuild_json
from support.hosts import CRITICAL, HIGH, advisory
from support.peers import offline_environment
from support.samples.images import SMALL_ROOT, wheel, write_tree
from support.servers.mirrors import Mirror

from envbuild import InputError
from envbuild_attest.advisories import storage
from envbuild_attest.advisories.assessment import assess
from envbuild_attest.advisories.importer import import_dumps
from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.folder import FolderTree

ROOT = {
    **SMALL_ROOT,
    "var/lib/dpkg/status": "Package: libhello1\nStatus: install ok installed\nSource: hello (2.10-5)\nVersion: 9+b1\n",
    "node_modules/@team/tool/package.json": '{"name": "@team/tool", "version": "1.2.0-beta.1"}',
}


def record(id_, ecosystem, name, *events, **fields):
    affected = {"package": {"ecosystem": ecosystem, "name": name}, "ranges": [{"type": "ECOSYSTEM", "events": events}]}
    return advisory(id_, affected=[affected], **fields)


@pytest.fixture
def load(home, tmp_path):
    """A function that imports records and returns the findings for `ROOT`."""
    inventory = scan_tree(FolderTree(write_tree(tmp_path / "root", ROOT)))

    def load(*records):
        (tmp_path / "dump.zip").write_bytes(dump(*records))
        import_dumps({"the dump": tmp_path / "dump.zip"}, home)
        return assess(inventory, home).findings

    return load


def test_debian_is_matched_by_source_package_and_release(load):
    start = {"introduced": "0"}
    (finding,) = load(
        record("THIS", "Debian:13", "hello", start, {"fixed": "2.10-5+deb13u1"}),
        record("FIXED", "Debian:13", "hello", start, {"fixed": "2.10-5"}),
        record("OTHER-RELEASE", "Debian:12", "hello", start),
        record("BINARY-NAME", "Debian:13", "libhello1", start),
    )
    assert (finding.id, finding.package, finding.fixed) == ("THIS", "libhello1", "2.10-5+deb13u1")


@pytest.mark.parametrize(
    ("events", "affected"),
    [
        ([{"introduced": "1.0.0"}, {"fixed": "1.2.0"}], True),
        ([{"introduced": "1.2.0"}], False),
        ([{"introduced": "0"}, {"last_affected": "1.2.0-beta.1"}], True),
        ([{"introduced": "0"}, {"fixed": "1.1.0"}, {"introduced": "2.0.0"}], False),
        ([{"introduced": "1.1.5"}, {"introduced": "0"}, {"fixed": "1.1.0"}], True),
    ],
)
def test_ranges(load, events, affected):
    assert bool(load(record("A", "npm", "@team/tool", *events))) == affected


@pytest.mark.parametrize(
    ("fields", "severity"),
    [
        ({"score": HIGH}, "high"),
        ({"score": None}, "unrated"),
        ({"score": "not a vector"}, "unrated"),
        ({"score": None, "database_specific": {"severity": "MODERATE"}}, "medium"),
        ({"severity": [{"type": "CVSS_V2", "score": "AV:N/AC:H/Au:N/C:P/I:N/A:N"}]}, "low"),
    ],
)
def test_severity_comes_from_cvss_and_is_never_guessed(load, fields, severity):
    assert [finding.severity for finding in load(advisory(**fields))] == [severity]


def test_aliases_are_one_finding_with_the_worst_rating(load):
    (finding,) = load(advisory("A", score=None, aliases=["CVE-1"]), advisory("B", score=CRITICAL, aliases=["CVE-1"]))
    assert (finding.id, finding.aliases, finding.severity) == ("B", ("A", "CVE-1"), "critical")


def test_a_withdrawn_record_is_ignored_and_an_older_dump_does_not_bring_it_back(load, caplog):
    assert load(advisory())
    assert not load(advisory(modified="2024-06-01T00:00:00Z", withdrawn="2024-06-01T00:00:00Z"))
    assert not load(advisory())
    assert "the newer data stays" in caplog.text


def test_a_bad_dump_changes_nothing_and_a_bad_record_costs_only_itself(load, home, tmp_path, caplog):
    assert len(load(advisory(), advisory("BAD", affected="everything"))) == 1
    assert "left out 1 invalid record" in caplog.text
    before = storage.status(home)
    write_tree(tmp_path, {"good.zip": dump(advisory("NEW")), "cut.zip": dump(advisory("CUT"))[:-30]})
    with pytest.raises(InputError, match="cut is not a whole zip file"):
        import_dumps({name: tmp_path / f"{name}.zip" for name in ("good", "cut")}, home)
    assert storage.status(home) == before


def test_update_takes_each_dump_from_the_first_mirror_that_has_it():
    with Mirror().running() as first, Mirror().running() as second:
        first.files = {"/PyPI/all.zip": dump(advisory()), "/npm/all.zip": b"an error page"}
        second.files = {"/npm/all.zip": dump(record("N", "npm", "a", modified="2025-01-02T00:00:00Z"))}
        mirrors = {"ENVBUILD_MIRROR_OSV": f"{first.url} {second.url}"}
        assert "advisories for Debian" in envbuild("advisories", "update", env=mirrors, status=1).stderr
        assert envbuild_json("advisories", "status")["ecosystems"] == {}
        second.files["/Debian/all.zip"] = dump(record("D", "Debian:13", "a"))
        covered = envbuild_json("advisories", "update", env=mirrors)["ecosystems"]
    newest = {name: each["newest"][:10] for name, each in covered.items()}
    assert newest == {"Debian:13": "2024-05-01", "PyPI": "2024-05-01", "npm": "2025-01-02"}


OLD_PACKAGES = """
    aiohttp==3.7.0 ansible==2.9.0 certifi==2022.9.24 cryptography==3.2 django==2.2 flask==0.12 idna==3.6 jinja2==2.10
    lxml==4.4.0 numpy==1.16.0 paramiko==2.4.0 pillow==6.0.0 pip==19.0 pygments==2.5.1 pyyaml==5.1 requests==2.19.0
    setuptools==65.0.0 six==1.16.0 tensorflow==2.4.0 tornado==5.0 urllib3==1.24.1 werkzeug==0.15.0
"""


def both_findings(peer, folder, pins, dump_bytes):
    """Return envbuild's findings and osv-scanner's for the pinned packages, each as pairs of a purl and an id."""
    root = write_tree(folder / "root", {path: text for pin in pins for path, text in wheel(*pin).items()})
    write_tree(folder, {"osv-scanner/PyPI/all.zip": dump_bytes, "sbom.cdx.json": envbuild("scan", root).stdout})
    findings = envbuild_json("scan", root, "--advisories")["findings"]
    ours = {(f["purl"], name) for f in findings for name in (f["id"], *f["aliases"]) if name.startswith("PYSEC")}
    with offline_environment(folder) as offline:
        command = [peer("osv-scanner"), "scan", "source", "--offline", "--format=json", "-L", "sbom.cdx.json"]
        environment = {**offline, "OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY": str(folder)}
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return ours, {
        (f"pkg:pypi/{each['package']['name']}@{each['package']['version']}", found["id"])
        for source in json.loads(result.stdout)["results"]
        for each in source["packages"]
        for found in each["vulnerabilities"]
    }


@pytest.fixture
def real_dump(shared_data):
    envbuild("advisories", "import", shared_data / "osv/PyPI.zip")
    return shared_data / "osv/PyPI.zip"


@pytest.mark.slow
def test_findings_for_old_packages_equal_osv_scanners(peer, real_dump, tmp_path):
    pins = [pin.split("==") for pin in OLD_PACKAGES.split()]
    ours, theirs = both_findings(peer, tmp_path, pins, real_dump.read_bytes())
    assert len(theirs) > 300
    assert ours == theirs


@pytest.mark.slow
def test_findings_for_every_package_in_the_dump_equal_osv_scanners(peer, real_dump, tmp_path):
    """osv-scanner misses names with a dot, and version ranges that follow a commit range, so both are left out."""
    with zipfile.ZipFile(real_dump) as archive:
        records = [json.loads(archive.read(name)) for name in archive.namelist()]
    pins = set()
    for affected in (each for record in records for each in record["affected"]):
        affected["ranges"] = [each for each in affected.get("ranges", ()) if each["type"] != "GIT"]
        versions = [text for text in affected.get("versions", ()) if re.fullmatch(r"[0-9.]+((a|b|rc)[0-9]+)?", text)]
        if versions and "." not in (name := affected["package"]["name"]):
            pins.add((name, versions[len(versions) // 2]))
    ours, theirs = both_findings(peer, tmp_path, pins, dump(*records))
    assert len(theirs) > 10_000
    assert theirs <= ours
    assert {name for _, name in ours - theirs} <= {"PYSEC-2022-42972"}  # fixed and introduced again in one version
