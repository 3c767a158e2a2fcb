"""A damaged archive only warns if Debian ships it unchanged and nothing in it looks like a pickle."""

import hashlib

import pytest
from support.samples.images import SITE, SMALL_ROOT, wheel
from support.samples.pickles import dangerous, harmless, zipped

from envbuild import verify
from envbuild_core.digests import digest_bytes

PATH = "usr/share/hello/test.zip"
SOUND = zipped({"a.txt": b"text"})
DAMAGED = SOUND[:-30]
ENCRYPTED = DAMAGED[:6] + b"\x01" + DAMAGED[7:]


def from_debian(content, recorded=None):
    """Return the files with which the package `hello` ships `content`, and records the hash of `recorded`."""
    listed = "var/lib/dpkg/info/hello.list"
    md5 = hashlib.md5(recorded or content, usedforsecurity=False).hexdigest()
    return {
        PATH: content,
        listed: f"{SMALL_ROOT[listed]}/{PATH}\n",
        "var/lib/dpkg/info/hello.md5sums": f"{md5}  {PATH}\n",
    }


def from_wheel(content):
    files = wheel("fitted", "1.0") | {f"{SITE}/fitted/test.zip": content}
    files[f"{SITE}/fitted-1.0.dist-info/RECORD"] += "fitted/test.zip,,\n"
    return files


def test_debians_damaged_archive_warns_unless_the_policy_denies_pickles(host):
    image = host.signed(from_debian(DAMAGED))
    assert host.codes(image) == set()
    assert verify(image).check("models").warnings == (
        f"not checked in full: Debian ships 1 damaged archive with no sign of a pickle, such as /{PATH}",
    )
    host.policy('[models]\npickle = "deny"')
    assert host.codes(image) == {"pickle-model"}
    host.policy(f'[models]\npickle = "deny"\nallow = ["{digest_bytes(DAMAGED)}"]')
    assert verify(image).check("models").status == "pass"


REFUSED = {
    "unowned": {PATH: DAMAGED},
    "in a wheel": from_wheel(DAMAGED),
    "changed": from_debian(DAMAGED, recorded=SOUND),
    "with no recorded hash": from_debian(DAMAGED) | {"var/lib/dpkg/info/hello.md5sums": ""},
    "with an unowned copy": from_debian(DAMAGED) | {"var/copy": DAMAGED},
    "with a copy in a wheel": from_debian(DAMAGED) | from_wheel(DAMAGED),
    "encrypted": from_debian(ENCRYPTED),
    "with a pickle": from_debian(zipped({"a": harmless()})[:-30]),
    "with a dangerous pickle": from_debian(zipped({"a": dangerous()})[:-30]),
    "a damaged pickle": from_debian(harmless()[:-5]),
}


@pytest.mark.parametrize("files", REFUSED.values(), ids=REFUSED)
def test_any_other_damaged_file_is_refused(host, files):
    assert host.codes(host.signed(files)) == {"pickle-model"}
