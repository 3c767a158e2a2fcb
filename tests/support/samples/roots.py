"""A small root whose packages carry others inside them, and overlap."""

import base64
import hashlib

from support.samples.carriers import auditable, cyclonedx, elf, go_program, jar
from support.samples.images import SITE, SMALL_ROOT
from support.samples.pickles import zipped


def installed_wheel(name, files):
    """Return the files of version 1.0 of a Python package, with a record that has the hash of each of `files`."""
    info, rows = f"{SITE}/{name}-1.0.dist-info", []
    for path, content in files.items():
        digest = hashlib.sha256(content.encode() if isinstance(content, str) else content).digest()
        rows.append(f"{path},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},\n")
    own = {f"{info}/METADATA": f"Name: {name}\nVersion: 1.0\n", f"{info}/RECORD": "".join(rows)}
    return own | {f"{SITE}/{path}": content for path, content in files.items()}


_INNARDS = {"purl": "pkg:cargo/innards@0.4.2", "licenses": [{"expression": "MIT OR Apache-2.0"}]}
_BRIDGE = {
    "bridge/all.zip": zipped({"lib/helper.jar": jar("org.example:helper:1.2.3")}),
    "bridge/damaged": elf(b".dep-v0", b"not zlib"),
    "bridge/changed": "what the wheel had",
    "bridge-1.0.dist-info/sboms/native.cdx.json": cyclonedx(_INNARDS),
}
CARRYING_ROOT = {
    **SMALL_ROOT,
    "usr/bin/hello": go_program(),
    "opt/rg": elf(b".dep-v0", auditable(("grep", "0.3.2"))),
    **installed_wheel("bridge", _BRIDGE),
    f"{SITE}/bridge/changed": go_program(""),
    **installed_wheel("eye_plain", {"eye.py": "plain"}),
    **installed_wheel("eye", {"eye.py": "gui"}),
}
