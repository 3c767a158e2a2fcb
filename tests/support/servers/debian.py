"""A Debian archive on loopback, signed with a key of its own, for the real apt to read."""

import hashlib
import shutil
import subprocess
from email.utils import formatdate

from envbuild_builder.ecosystems.debian.keys import key_files
from support.samples.images import write_tree
from support.samples.pickles import tarred
from support.servers.mirrors import Mirror


def deb(fields, files):
    """Return a `.deb` with these control fields, which installs `files`."""
    control = "".join(f"{name}: {value}\n" for name, value in fields.items())
    members = {"debian-binary": b"2.0\n", "control.tar": tarred({"./control": control.encode()})}
    members["data.tar"] = tarred({f"./{path}": data for path, data in files.items()})
    parts = [
        f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data for name, data in members.items()
    ]
    return b"!<arch>\n" + b"".join(parts), control


class DebianMirror(Mirror):
    """An archive with the given suites. Packages go in the first, and `publish` makes changes visible."""

    def __init__(self, folder, peer, suites):
        super().__init__()
        self.folder, self.suites, self.records = folder, suites, {}
        (folder / "gnupg").mkdir(mode=0o700, parents=True)
        self._gpg = [peer("gpg"), "--homedir", folder / "gnupg", "--batch", "--quiet", "--passphrase", ""]
        self._run_gpg("--quick-generate-key", "Test archive", "ed25519", "sign", "never")
        (folder / "keys").mkdir()
        (folder / "keys/test.gpg").write_bytes(self._run_gpg("--export"))

    def _run_gpg(self, *arguments, text=None):
        try:
            return subprocess.run([*self._gpg, *arguments], input=text, check=True, capture_output=True).stdout
        finally:
            subprocess.run(["gpgconf", "--homedir", self.folder / "gnupg", "--kill", "gpg-agent"], check=True)

    def trusted(self):
        """Return the variables with which the host's apt trusts this archive, and reaches it without a proxy."""
        for number, key in enumerate(key_files()):
            shutil.copy(key, self.folder / "keys" / f"{number}{key.suffix}")
        settings = f'Dir::Etc::trustedparts "{self.folder}/keys";\nAcquire::http::Proxy::127.0.0.1 "DIRECT";\n'
        return {"APT_CONFIG": str(write_tree(self.folder, {"apt.conf": settings}) / "apt.conf")}

    def add(self, name, version, files=None, **fields):
        """Add a package. `fields` are more control fields, with an underscore for each hyphen."""
        fields = {key.replace("_", "-"): value for key, value in fields.items()}
        usual = {"Architecture": "amd64", "Maintainer": "Test <test@example.com>", "Description": "a sample"}
        data, control = deb({"Package": name, "Version": version, **usual, **fields}, files or {})
        path = f"pool/main/test/{name}_{version}_amd64.deb"
        self.files[f"/{path}"] = data
        where = f"Filename: {path}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
        self.records[name, version] = control + where

    def drop(self, name, version):
        """Remove a version and its file, as mirrors do with old ones, and return the file's path and bytes."""
        del self.records[name, version]
        path = f"/pool/main/test/{name}_{version}_amd64.deb"
        return path, self.files.pop(path)

    def publish(self):
        """Write and sign the indexes. Those of the other suites are empty, and never change."""
        for suite in self.suites:
            if suite != self.suites[0] and f"/dists/{suite}/InRelease" in self.files:
                continue
            index = "\n".join(self.records.values()).encode() if suite == self.suites[0] else b""
            listed = f" {hashlib.sha256(index).hexdigest()} {len(index)} main/binary-amd64/Packages"
            release = f"Codename: {suite}\nDate: {formatdate(usegmt=True)}\nComponents: main\nArchitectures: amd64\n"
            self.files[f"/dists/{suite}/main/binary-amd64/Packages"] = index
            signed = self._run_gpg("--clearsign", text=f"{release}SHA256:\n{listed}\n".encode())
            self.files[f"/dists/{suite}/InRelease"] = signed
