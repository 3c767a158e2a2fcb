"""A conda channel on loopback, with tiny packages in both of conda's formats."""

import hashlib
import io
import json
import tarfile
import zipfile

import zstandard

from support.servers.mirrors import Mirror

PLACEHOLDER = "/build/placehold_placehold_placehold"


class CondaChannel(Mirror):
    """A channel that is served under `base`, the path that ends its address."""

    def __init__(self, base="/conda-forge"):
        super().__init__()
        self.base, self.records = base, {"linux-64": {}, "noarch": {}}

    @property
    def url(self):
        """The address to configure as the mirror."""
        return self.server.url + self.base

    def add(self, name, version, files=None, *, links=None, info=None, ending=".conda", **fields):
        """Publish a package with `fields` in its index.json, and return its record in the channel's index.

        `files` has contents by path: text, or bytes for a binary file. `links` has the targets of symbolic links, and
        `info` has more files for the package's `info` folder.
        """
        files, links = files or {}, links or {}
        subdir = "noarch" if "noarch" in fields else "linux-64"
        index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": [], "subdir": subdir}
        index |= fields
        paths = [_entry(*file) for file in files.items()] + [{"_path": path, "path_type": "softlink"} for path in links]
        documents = {"index.json": index, "paths.json": {"paths_version": 1, "paths": paths}, **(info or {})}
        metadata = {f"info/{path}": json.dumps(value) for path, value in documents.items()}
        stem = f"{name}-{version}-{index['build']}"
        if ending == ".conda":
            data = _zip({f"info-{stem}.tar.zst": _tar(metadata, {}), f"pkg-{stem}.tar.zst": _tar(files, links)})
        else:
            data = _tar(metadata | files, links, "bz2")
        self.files[f"{self.base}/{subdir}/{stem}{ending}"] = data
        record = index | {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
        self.records[subdir][stem + ending] = record
        return record

    def page(self, path):
        """Return the index of one of the channel's folders, or None."""
        for subdir, records in self.records.items():
            if path == f"{self.base}/{subdir}/repodata.json":
                new = {name: record for name, record in records.items() if name.endswith(".conda")}
                old = {name: record for name, record in records.items() if name not in new}
                return json.dumps({"info": {"subdir": subdir}, "packages": old, "packages.conda": new}).encode()
        return None


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def _entry(path, content):
    entry = {"_path": path, "path_type": "hardlink"}
    if PLACEHOLDER.encode() in _bytes(content):
        entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text" if isinstance(content, str) else "binary"}
    return entry


def _tar(files, links, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(_bytes(content)), 0o775 if _bytes(content).startswith(b"#!") else 0o664
            archive.addfile(member, io.BytesIO(_bytes(content)))
        for path, target in links.items():
            member = tarfile.TarInfo(path)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return buffer.getvalue()


def _zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), zstandard.compress(data))
    return buffer.getvalue()
