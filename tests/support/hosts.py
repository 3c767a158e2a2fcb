"""A test host with a key and a policy, which makes small exported images and verifies them."""

import json
import zipfile

from envbuild import verify
from envbuild_core.audit.log import AuditLog
from support.commands import envbuild
from support.samples.images import make_image
from support.signing import make_key, sign_folder, write_policy

# CVSS vectors that give an advisory these severities.
HIGH = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:N/I:N/A:H"
CRITICAL = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"


class Host:
    """What the `host` fixture provides. At first its policy trusts only its own `key`."""

    def __init__(self, folder, home, peer):
        self.folder, self.home, self.peer = folder, home, peer
        self.key = make_key(folder)
        self.policy()

    def policy(self, text="", keys=None):
        """Replace the policy with one that starts with `text` and trusts `keys`, by default the host's own key."""
        write_policy(self.home.policy, *([self.key] if keys is None else keys), text=text)

    def unsigned(self, files=None, *, name="small", **options):
        """Make a small unsigned image that also holds `files`, and return its folder."""
        make_image(self.folder / name, self.peer, files, name=name, **options)
        return self.folder / name

    def signed(self, files=None, *, edit_sbom=None, **options):
        """Make a small image as `unsigned` does, sign it with the host's key, and return its folder."""
        folder = self.unsigned(files, **options)
        sign_folder(folder, self.key, edit_sbom=edit_sbom)
        return folder

    def codes(self, ref, **options):
        """Verify an image and return the set of reason codes, which is empty if it was admitted.

        This also asserts that the verdict is the last record in the audit log.
        """
        verdict = verify(ref, **options)
        *_, logged = AuditLog(self.home.audit_log).read()
        assert (logged["admitted"], logged["reasons"]) == (verdict.admitted, verdict.to_json()["reasons"])
        assert verdict.admitted == (not verdict.reasons)
        return {reason.code for reason in verdict.reasons}

    def import_advisories(self, *records):
        """Import OSV records into the host's database of advisories."""
        with zipfile.ZipFile(self.folder / "advisories.zip", "w") as archive:
            for record in records:
                archive.writestr(f"{record['id']}.json", json.dumps(record))
        envbuild("advisories", "import", self.folder / "advisories.zip", home=self.home.data)


def advisory(id_="TEST-1", *, name="idna", fixed="3.7", score=CRITICAL, modified="2024-05-01T00:00:00Z", **fields):
    """Return an OSV record about a Python package. By default it is critical and affects the small image's idna."""
    events = [{"introduced": "0"}, *([{"fixed": fixed}] if fixed else [])]
    affected = {"package": {"ecosystem": "PyPI", "name": name}, "ranges": [{"type": "ECOSYSTEM", "events": events}]}
    severity = {"severity": [{"type": "CVSS_V3", "score": score}]} if score else {}
    return {"id": id_, "modified": modified, "affected": [affected], **severity, **fields}
