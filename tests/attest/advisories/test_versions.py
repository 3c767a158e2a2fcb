"""Version keys sort in the same order as each ecosystem's own tool sorts the versions."""

import itertools
import json
import random
import subprocess
from pathlib import Path

import pytest
from packaging.version import Version

from envbuild_attest.advisories.versions import version_key


def sample(*choices):
    """Return a fixed sample of 300 versions, each made of one part from each list."""
    return random.Random(1).sample(["".join(parts) for parts in itertools.product(*choices)], 300)


def neighbours(ecosystem, versions):
    """Sort versions by key, and return each adjacent pair with whether their keys are equal."""
    ordered = sorted(versions, key=lambda version: version_key(ecosystem, version))
    return [(a, b, version_key(ecosystem, a) == version_key(ecosystem, b)) for a, b in itertools.pairwise(ordered)]


def test_debian_versions_sort_as_dpkg_sorts_them(peer):
    upstream = ["", ".0", ".10", ".9", "~rc1", "~~", "a", "+dfsg", "+really2", ".01", "-1"]
    versions = sample(
        ["", "0:", "1:"], ["1", "2.0", "10"], upstream, ["", "-0", "-1", "-1+b1", "-1~bpo1", "-1+deb13u2"]
    )
    for a, b, equal in neighbours("Debian:13", versions):
        assert subprocess.run([peer("dpkg"), "--compare-versions", a, "eq" if equal else "lt", b]).returncode == 0


def test_python_versions_sort_as_packaging_sorts_them():
    pre, post, dev = ["", "a1", "b2", "rc1", "rc10"], ["", ".post1"], ["", ".dev0", ".dev3"]
    for a, b, equal in neighbours(
        "PyPI", sample(["", "1!"], ["0", "1", "1.0.0", "1.9", "1.10", "2024.1"], pre, post, dev)
    ):
        assert Version(a) == Version(b) if equal else Version(a) < Version(b)


def test_npm_versions_sort_as_npm_sorts_them(peer):
    pre = ["", "-0", "-1", "-10", "-alpha", "-alpha.1", "-alpha.beta", "-beta.2", "-beta.11", "-rc-1"]
    pairs = neighbours("npm", sample(["0.", "1.", "10."], ["2.", "10."], ["0", "9", "11"], pre, ["", "+build"]))
    script = """const semver = require("module").createRequire(fs.realpathSync(process.argv[1]))("semver");
        console.log(JSON.stringify(JSON.parse(fs.readFileSync(0)).map(([a, b]) => semver.compare(a, b))))"""
    theirs = subprocess.check_output([peer("node"), "-e", script, peer("npm")], input=json.dumps(pairs), text=True)
    assert json.loads(theirs) == [0 if equal else -1 for _, _, equal in pairs]


ORDERS = {
    "Go": "0.0.0-20190101000000-abcdef v0.0.0-20200101000000-012345 v0.9.0 go1.9 go1.21beta1 go1.21rc2=1.21.0-rc.2 "
    "go1.21=1.21.0 1.21.10=1.21.10-X:boringcrypto v2.0.0+incompatible=2.0.0",
    "crates.io": "0.9.0 0.10.0-alpha.2 0.10.0-alpha.10 0.10.0=0.10.0+wasi-0.2 1.0.0",
    "Maven": "1-alpha2=1-a2 1.0-beta9 1.0-M1 1.0.0.RC1=1-cr1 1-rc10 1-SNAPSHOT 1=1.0.0.Final=1.0-GA 1-sp1 1-android "
    "1-jre 1-1 1-2 1.0.1 1.9.4.v2020 1.9.4.1 1.10",
}


@pytest.mark.parametrize("ecosystem", ORDERS)
def test_versions_of_embedded_packages_sort_as_their_specifications_say(ecosystem):
    groups = [{version_key(ecosystem, each) for each in group.split("=")} for group in ORDERS[ecosystem].split()]
    keys = [key for (key,) in groups]
    assert keys == sorted(set(keys))


@pytest.mark.lab
def test_maven_versions_sort_as_maven_sorts_them(peer):
    jars = sorted((Path(peer("mvn")).resolve().parents[1] / "lib").glob("maven-artifact-*.jar"))
    qualifiers = ["", "-alpha", "-alpha-2", "-a1", "-beta10", "-b9", "-M3", "-rc1", "-RC2", "-CR1", "-SNAPSHOT", "-sp1"]
    qualifiers += [".Final", ".RELEASE", "-jre", "-android", "-1", "-10", "-rc1-SNAPSHOT", "-20240101.120000-3"]
    pairs = neighbours("Maven", sample(["1", "2", "10"], ["", ".0", ".9", ".10"], ["", ".0", ".1"], qualifiers))
    command = [peer("java"), "-cp", jars[0], "org.apache.maven.artifact.versioning.ComparableVersion"]
    said = subprocess.check_output([*command, pairs[0][0], *(b for _, b, _ in pairs)], text=True)
    comparisons = [line.strip() for line in said.splitlines() if line.startswith(" ")]
    assert comparisons == [f"{a} {'==' if equal else '<'} {b}" for a, b, equal in pairs]
