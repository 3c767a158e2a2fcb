"""Version keys sort in the same order as each ecosystem's own tool sorts the versions."""

import itertools
import json
import random
import subprocess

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
