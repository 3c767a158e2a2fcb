"""Choosing the versions of Python packages with uv's resolver.

uv never talks to a real index. It is given one that this module serves on loopback, which presents every candidate,
even a source distribution, as a pure-Python wheel whose metadata is served separately. So uv never has to build
anything, never prefers an old release because that one has a wheel, and never holds a credential.
"""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from envbuild_builder.ecosystems.python.archives import Metadata
from envbuild_builder.ecosystems.python.catalogue import Catalogue, DistributionFile
from envbuild_builder.ecosystems.python.wanted import Need
from envbuild_builder.spec.releases import Release
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError, InputError, MalformedError
from envbuild_core.home import Home
from envbuild_core.platform import PLATFORM

_BY_URL = "envbuild-by-url-"
"""A prefix for the name of a package that another package requires from a URL, so that uv asks the index about it.

The index then fails with an explanation. uv asks only if the requirement applies, so one under an unused extra is fine.
"""
_URL_REQUIREMENT = re.compile(r"([\w.-]+)\s*(\[[^\]]*\])?\s*@\s*\S+?(\s*;\s.*|\s+;.*)?")
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([\w.-]+)["']""")


@dataclass(frozen=True)
class Problem:
    """One set of requirements to resolve together: the image's packages, or a source distribution's build tools."""

    purpose: str
    """What the packages are for, in words that complete the message "cannot resolve …"."""
    needs: Sequence[Need]
    constraints: Sequence[Need] = ()
    preferred: Mapping[str, str] = field(default_factory=dict)
    """The versions to keep where they still fit, by package name."""
    direct: Mapping[str, DistributionFile] = field(default_factory=dict)
    """The packages that come from a URL, a git repository or a local file, and not from an index."""
    installed: Mapping[str, DistributionFile] = field(default_factory=dict)
    """The packages that the conda environment has. Each takes the place of an index's file of the same version."""
    provided: frozenset[str] = frozenset()
    """The packages that are installed by other means, so that another package's need of them is already met."""

    def is_settled(self, name: str) -> bool:
        """Return whether the package comes from another tool's lock file, which has chosen its dependencies."""
        return any(need.settled for need in self.needs if need.name == name)

    def about(self, name: str) -> list[Need]:
        """Return the needs and constraints that name the package."""
        return [need for need in (*self.needs, *self.constraints) if need.name == name]

    def hashes(self, name: str) -> list[str]:
        """Return the hashes that the needs and constraints allow for the package's file, if they give any."""
        return [value for need in self.about(name) for value in need.hashes]


def solve(problem: Problem, catalogue: Catalogue, release: Release, home: Home) -> list[DistributionFile]:
    """Return the file to install for each package that `problem` needs, directly or through another package.

    Raises an `EnvbuildError` that gives uv's reason if no set of versions fits, or the cause if a real index failed.
    """
    if not problem.needs:
        return []
    index = _LoopbackIndex(problem, catalogue)
    with home.scratch() as scratch, _serving(index) as url:
        result = _run_uv(problem, release, url, scratch)
        if result.returncode:
            if index.failures:
                raise index.failures[0]
            raise _explain(problem, result.stderr, index)
        pins = re.findall(r"(?m)^([\w.-]+)==(\S+)", (scratch / "pins.txt").read_text())
    chosen = [index.candidates(name)[Version(version)] for name, version in pins]
    for candidate in chosen:
        catalogue.metadata(candidate)  # raises any error that `_LoopbackIndex.metadata` hid from uv
    for line in re.findall(r"(?m)^warning: (.*(?:yanked|does not have an extra).*)", result.stderr):
        progress.warn(line)
    return chosen


def _run_uv(problem: Problem, release: Release, index: str, folder: Path) -> subprocess.CompletedProcess[str]:
    """Run `uv pip compile` in `folder`, with none of the user's configuration, against the index at the URL `index`.

    uv takes the versions that are already in its output file, pins.txt, as preferences, and then overwrites the file.
    """
    files = {
        "needs.txt": sorted(need.requirement for need in problem.needs),
        "constraints.txt": sorted(need.name + need.specifier for need in problem.constraints),
        "pins.txt": [f"{name}=={version}" for name, version in problem.preferred.items()],
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    command = [find_uv_bin(), "pip", "compile", "needs.txt", "--constraints=constraints.txt", "--output-file=pins.txt"]
    command += [f"--default-index={index}", f"--python={sys.executable}", f"--python-version={release.python_full}"]
    command += [f"--python-platform={PLATFORM.uv}", "--no-build", "--no-config", "--no-python-downloads"]
    command += [f"--cache-dir={folder / 'cache'}", "--no-header", "--no-annotate", "--no-progress", "--color=never"]
    environment = {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ}
    # The index may download a large file before it answers, and does its own retrying, so uv must simply wait.
    environment |= {"HOME": str(folder), "UV_HTTP_TIMEOUT": "86400", "UV_HTTP_RETRIES": "0", "UV_NO_WRAP": "1"}
    return subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )


def _explain(problem: Problem, stderr: str, index: "_LoopbackIndex") -> EnvbuildError:
    """Turn uv's report of a failure into an error with a hint."""
    start = re.search(r"Because |(?<=error: )(?!No solution)", stderr)
    reason = re.sub(r"\n\s*", "\n", stderr[start.start() if start else 0 :]).strip()
    hint = "loosen or remove one of the requirements that it names"
    if unknown := re.search(r"([\w.-]+) was not found in the package registry", reason):
        hint = f"check the spelling of {unknown[1]}, and that its index is among your pip or uv indexes"
    for name in sorted({need.name for need in problem.needs if need.hashes}):
        excluded_by_hash = index.catalogue.candidates(name).keys() - index.candidates(name).keys()
        if excluded_by_hash and f" {name}==" in reason:
            hint = f"no file of {name} on the index may have the hash that is asked for; check its version and hashes"
    for need in problem.needs:
        if need.ranges and need.name in reason:
            reason += f"\nOnly the versions {' or '.join(need.ranges)} of {need.name} were considered."
    return EnvbuildError(f"cannot resolve {problem.purpose}\n{reason}", hint=hint)


class _LoopbackIndex:
    """The content of the index that uv sees: the versions of each package, and what each version requires.

    `failures` collects the errors raised while answering uv, which itself sees only an HTTP status.
    """

    def __init__(self, problem: Problem, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.failures: list[Exception] = []
        self._problem = problem

    def candidates(self, name: str) -> Mapping[Version, DistributionFile]:
        """Return the file that would be installed for each version of a package that the problem allows."""
        if direct := self._problem.direct.get(name):
            return {direct.version: direct}
        if name.startswith(_BY_URL):
            name = name.removeprefix(_BY_URL)
            message = f"another package requires {name} from a URL, which is followed only when you name it"
            raise InputError(message, hint=f'add "{name} @ URL" to the packages')
        needs = self._problem.about(name)
        found = self.catalogue.candidates(name, needs)
        installed = self._problem.installed.get(name)
        if installed and all(need.allows(installed.version) for need in needs):
            # An equal key may be spelled another way, as 1.0 and 1.0.0 are, and assigning alone would keep that.
            found.pop(installed.version, None)
            found[installed.version] = installed
        return found

    def page(self, name: str) -> bytes | None:
        """Return a package's page in the JSON form of the simple repository API, or None if it has no files.

        A wheel that cannot run in the guest keeps its real name, so that uv rejects it and can say why.
        """
        progress.detail(name)
        files = []
        for version, candidate in self.candidates(name).items():
            pure = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
            filename = pure if candidate.usable else candidate.file.filename
            file = {"filename": filename, "url": quote(filename), "hashes": {}, "core-metadata": True}
            files.append(file | {"requires-python": candidate.file.requires_python, "yanked": candidate.file.yanked})
        return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files}).encode() if files else None

    def metadata(self, name: str, filename: str) -> bytes:
        """Return the METADATA of a file on a package's page, cut down to the fields that resolving needs."""
        candidate = self.candidates(name)[Version(filename.split("-")[1])]
        try:
            metadata = self.catalogue.metadata(candidate)
        except (MalformedError, InputError):
            # uv also asks about versions that it will not choose. `solve` raises the error if this one is chosen.
            metadata = Metadata(None, None)
        requires = [self._without_url(text) for text in metadata.requires or () if not self._is_provided(text)]
        if self._problem.is_settled(name) or candidate.is_from_conda:
            # The other tool has chosen the dependencies itself. Keep only those that an extra would add.
            requires = [text for text in requires if _EXTRA.search(text)]
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {candidate.version}"]
        if metadata.requires_python:
            lines.append(f"Requires-Python: {metadata.requires_python}")
        lines += [f"Provides-Extra: {extra}" for extra in sorted(set(_EXTRA.findall(" ".join(requires))))]
        lines += [f"Requires-Dist: {text}" for text in requires]
        # The values are untrusted. Collapsing their white space keeps each on one line, so none can add a field.
        return "".join(" ".join(line.split()) + "\n" for line in lines).encode()

    def _is_provided(self, requirement: str) -> bool:
        name = re.match(r"\s*([\w.-]+)", requirement)
        return name is not None and canonicalize_name(name[1]) in self._problem.provided

    def _without_url(self, requirement: str) -> str:
        """Rewrite `name @ URL` as a requirement on this index, so that uv never fetches the URL."""
        if "@" not in requirement.partition(";")[0]:
            return requirement
        match = _URL_REQUIREMENT.fullmatch(requirement.strip())
        name, extras, marker = match.groups("") if match else ("a-package", "", "")
        if canonicalize_name(name) not in self._problem.direct:
            name = _BY_URL + name
        return name + extras + marker


@contextmanager
def _serving(index: _LoopbackIndex) -> Iterator[str]:
    """Serve `index` over HTTP on loopback for the length of the block, and yield its URL.

    The URL holds a random secret, so that this machine's other users cannot learn about private packages from it.
    """
    secret = os.urandom(16).hex()

    class IndexRequestHandler(BaseHTTPRequestHandler):
        """Answers one of uv's requests from `index`."""

        def do_GET(self) -> None:
            """Serve /SECRET/NAME/ and /SECRET/NAME/FILE.metadata. Any other path is not found."""
            status, body = 404, None
            try:
                match unquote(self.path).split("/"):
                    case ["", given, name, ""] if given == secret:
                        body = index.page(name)
                    case ["", given, name, filename] if given == secret and filename.endswith(".metadata"):
                        body = index.metadata(name, filename)
            except Exception as error:
                index.failures.append(error)
                status = 500
            self.send_response(status if body is None else 200)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *_: object) -> None:
            """Log nothing. The base class would print each request."""

    class IndexServer(ThreadingHTTPServer):
        """An HTTP server with a backlog long enough for the many connections that uv opens at once."""

        request_queue_size = 128

        def handle_error(self, *_: object) -> None:
            """Print nothing. uv closes the connections whose answers it no longer needs."""

    with IndexServer(("127.0.0.1", 0), IndexRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{secret}"
        finally:
            server.shutdown()
