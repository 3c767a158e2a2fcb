"""A Python index, an npm registry and a model hub on loopback."""

import base64
import hashlib
import json
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

from support.samples.packages import npm_package, wheel
from support.servers.registry import Reply, serving


class Mirror:
    """An HTTP server for `files`, which maps each path to its bytes or to a whole `Reply`.

    Set `status` to answer every request with that status, and `authorization` to require that header.
    """

    def __init__(self):
        self.files, self.status, self.authorization = {}, None, None

    @contextmanager
    def running(self, tls=None):
        """Serve during the block, over HTTPS if `tls` is a server's TLS context."""
        with serving(self.answer, tls) as self.server:
            yield self

    @property
    def url(self):
        """The address to configure as the mirror."""
        return self.server.url

    def answer(self, request):
        """Return the `Reply` to a request."""
        if self.authorization not in (None, request.headers["Authorization"]):
            return Reply(401)
        path = unquote(urlsplit(request.path).path)
        if self.status or (found := self.files.get(path) or self.page(path)) is None:
            return Reply(self.status or 404)
        return Reply(200, found) if isinstance(found, bytes) else found

    def page(self, path):
        """Return the generated answer for a path that is not in `files`, or None. Subclasses override this."""


class PythonIndex(Mirror):
    """A Python index with the simple repository API in its HTML form."""

    def __init__(self):
        super().__init__()
        self.links = {}

    @property
    def url(self):
        """The address to configure as the index."""
        return f"{self.server.url}/simple"

    def add(self, filename, data, attributes=""):
        """Publish a file, with extra HTML `attributes` on its link, and return its hex SHA-256."""
        name = filename.partition("-")[0].replace("_", "-")
        self.files[f"/files/{filename}"] = data
        link = f'<a href="/files/{filename}#sha256={hashlib.sha256(data).hexdigest()}" {attributes}>{filename}</a>'
        self.links.setdefault(name, {})[filename] = link
        return hashlib.sha256(data).hexdigest()

    def wheel(self, *arguments, python=None, **options):
        """Make a sample wheel, publish it, and return its hex SHA-256. `python` is its `Requires-Python`."""
        attributes = f'data-requires-python="{python}"' if python else ""
        return self.add(*wheel(*arguments, python=python, **options), attributes)

    def page(self, path):
        """Return a project's page of links, or None if there is no such project."""
        links = self.links.get(path.removeprefix("/simple/").rstrip("/"))
        return links and Reply(200, "".join(links.values()).encode(), {"Content-Type": "text/html"})


class NpmRegistry(Mirror):
    """An npm registry. It must be running before a package is added, because tarballs' addresses are absolute."""

    def __init__(self):
        super().__init__()
        self.versions = {}

    def add(self, name, version, files=None, **fields):
        """Make a sample package with `fields` in its package.json, and publish it."""
        manifest, data = npm_package(name, version, files, **fields)
        path = f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.files[path] = data
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        dist = {"tarball": self.url + path, "integrity": integrity}
        self.versions.setdefault(name, {})[version] = manifest | {"dist": dist}

    def page(self, path):
        """Return the document that lists a package's versions, or None if there is no such package."""
        versions = self.versions.get(path[1:])
        return versions and _json({"name": path[1:], "versions": versions, "dist-tags": {"latest": max(versions)}})


class Hub(Mirror):
    """A Hugging Face hub with one repository, `team/model`, whose `main` branch is its last commit.

    Files whose names end in `.onnx` are listed as Git LFS files.
    """

    def __init__(self):
        super().__init__()
        self.commits = {}

    def commit(self, files):
        """Add a commit that holds exactly `files`, and return its id."""
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.files |= {f"/team/model/resolve/{commit}/{path}": data for path, data in files.items()}
        return commit

    def page(self, path):
        """Return the hub API's answer about the repository, a revision or a tree, or None."""
        match path.split("/")[1:]:
            case ["api", "models", "team", "model", "tree", commit]:
                return _json([_listed(*file) for file in self.commits[commit].items()])
            case ["api", "models", "team", "model"] | ["api", "models", "team", "model", "revision", "main"]:
                return self._info(list(self.commits)[-1])
            case ["api", "models", "team", "model", "revision", commit] if commit in self.commits:
                return self._info(commit)
        return None

    def _info(self, commit):
        return _json({"id": "team/model", "sha": commit, "pipeline_tag": "fill-mask", "tags": ["license:mit"]})


def _listed(path, data):
    entry = {"type": "file", "path": path, "size": len(data), "oid": "0" * 40}
    if path.endswith(".onnx"):
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 100}
    return entry


def _json(value):
    return Reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


class UnsteadyMirror(Mirror):
    """A mirror that answers range requests, and that drops each connection after `cut_at` bytes of a file.

    It first sends the replies in `script`, one for each request. None there stands for the usual reply.
    """

    def __init__(self, cut_at=None):
        super().__init__()
        self.cut_at, self.script, self.ranges = cut_at, [], True

    def answer(self, request):
        """Return the next scripted `Reply`, or else the part of the file that the request asks for."""
        if self.script and (scripted := self.script.pop(0)):
            return scripted
        reply = super().answer(request)
        whole, tag = reply.body, f'"{hashlib.sha256(reply.body).hexdigest()}"'
        reply.cut_at, reply.headers = self.cut_at, {"ETag": tag}
        if self.ranges and request.headers["Range"] and request.headers["If-Range"] in (None, tag):
            start = int(request.headers["Range"].removeprefix("bytes=").rstrip("-"))
            reply.status, reply.body = 206, whole[start:]
            reply.headers["Content-Range"] = f"bytes {start}-{len(whole) - 1}/{len(whole)}"
        return reply
