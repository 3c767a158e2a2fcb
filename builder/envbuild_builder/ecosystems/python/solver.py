"""Choosing versions with uv, which sees only an index on loopback.

That index shows every candidate, a source distribution too, as a pure wheel with ready metadata. So uv never has
anything to build, never prefers an old release for having a wheel, and never holds a credential.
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

_BY_URL = "envbuild-by-url-"
_URL_REQUIREMENT = re.compile(r"([\w.-]+)\s*(\[[^\]]*\])?\s*@\s*\S+?(\s*;\s.*|\s+;.*)?")
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([\w.-]+)["']""")


@dataclass(frozen=True)
class Problem:
    purpose: str
    """What the packages are for, to follow "cannot resolve"."""
    needs: Sequence[Need]
    constraints: Sequence[Need] = ()
    preferred: Mapping[str, str] = field(default_factory=dict)
    direct: Mapping[str, DistributionFile] = field(default_factory=dict)

    def is_settled(self, name: str) -> bool:
        return any(need.settled for need in self.needs if need.name == name)

    def hashes(self, name: str) -> list[str]:
        return [value for need in (*self.needs, *self.constraints) if need.name == name for value in need.hashes]


def solve(problem: Problem, catalogue: Catalogue, release: Release, home: Home) -> list[DistributionFile]:
    if not problem.needs:
        return []
    index = _Index(problem, catalogue)
    with home.scratch() as scratch, _serving(index) as url:
        result = _run_uv(problem, release, url, scratch)
        if result.returncode:
            raise index.failures[0] if index.failures else _explain(problem, result.stderr, index)
        pins = re.findall(r"(?m)^([\w.-]+)==(\S+)", (scratch / "pins.txt").read_text())
    chosen = [index.candidates(name)[Version(version)] for name, version in pins]
    for candidate in chosen:
        catalogue.metadata(candidate)  # raises what the index kept quiet about
    for line in re.findall(r"(?m)^warning: (.*(?:yanked|does not have an extra).*)", result.stderr):
        progress.warn(line)
    return chosen


def _run_uv(problem: Problem, release: Release, index: str, folder: Path) -> subprocess.CompletedProcess[str]:
    files = {
        "needs.txt": sorted(need.requirement for need in problem.needs),
        "constraints.txt": sorted(need.name + need.specifier for need in problem.constraints),
        "pins.txt": [f"{name}=={version}" for name, version in problem.preferred.items()],
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    command = [find_uv_bin(), "pip", "compile", "needs.txt", "--constraints=constraints.txt", "--output-file=pins.txt"]
    command += [f"--default-index={index}", f"--python={sys.executable}", f"--python-version={release.python_full}"]
    command += ["--python-platform=x86_64-unknown-linux-gnu", "--no-build", "--no-config", "--no-python-downloads"]
    command += [f"--cache-dir={folder / 'cache'}", "--no-header", "--no-annotate", "--no-progress", "--color=never"]
    environment = {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ}
    environment |= {"HOME": str(folder), "UV_HTTP_TIMEOUT": "86400", "UV_HTTP_RETRIES": "0", "UV_NO_WRAP": "1"}
    return subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )


def _explain(problem: Problem, stderr: str, index: "_Index") -> EnvbuildError:
    start = re.search(r"Because |(?<=error: )(?!No solution)", stderr)
    reason = re.sub(r"\n\s*", "\n", stderr[start.start() if start else 0 :]).strip()
    hint = "loosen or remove one of the requirements that it names"
    if unknown := re.search(r"([\w.-]+) was not found in the package registry", reason):
        hint = f"check the spelling of {unknown[1]}, and that its index is among your pip or uv indexes"
    for name in sorted({need.name for need in problem.needs if need.hashes}):
        if index.catalogue.candidates(name).keys() - index.candidates(name).keys() and f" {name}==" in reason:
            hint = f"no file of {name} on the index may have the hash that is asked for; check its version and hashes"
    return EnvbuildError(f"cannot resolve {problem.purpose}\n{reason}", hint=hint)


class _Index:
    """The answers to uv's two questions: which versions there are, and what one of them requires."""

    def __init__(self, problem: Problem, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.failures: list[Exception] = []
        self._problem = problem

    def candidates(self, name: str) -> Mapping[Version, DistributionFile]:
        if direct := self._problem.direct.get(name):
            return {direct.version: direct}
        if name.startswith(_BY_URL):
            name = name.removeprefix(_BY_URL)
            problem = f"another package requires {name} from a URL, which is followed only when you name it"
            raise InputError(problem, hint=f'add "{name} @ URL" to the packages')
        return self.catalogue.candidates(name, self._problem.hashes(name))

    def page(self, name: str) -> bytes | None:
        progress.detail(name)
        files = []
        for version, candidate in self.candidates(name).items():
            pure = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
            filename = pure if candidate.usable else candidate.file.filename
            file = {"filename": filename, "url": quote(filename), "hashes": {}, "core-metadata": True}
            files.append(file | {"requires-python": candidate.file.requires_python, "yanked": candidate.file.yanked})
        return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files}).encode() if files else None

    def metadata(self, name: str, filename: str) -> bytes:
        candidate = self.candidates(name)[Version(filename.split("-")[1])]
        try:
            metadata = self.catalogue.metadata(candidate)
        except (MalformedError, InputError):  # uv also asks about versions that it will not choose
            metadata = Metadata(None, None)
        requires = [self._without_url(text) for text in metadata.requires or ()]
        if self._problem.is_settled(name):
            requires = [text for text in requires if _EXTRA.search(text)]
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {candidate.version}"]
        lines += [f"Requires-Python: {metadata.requires_python}"] if metadata.requires_python else []
        lines += [f"Provides-Extra: {extra}" for extra in sorted(set(_EXTRA.findall(" ".join(requires))))]
        lines += [f"Requires-Dist: {text}" for text in requires]
        return "".join(" ".join(line.split()) + "\n" for line in lines).encode()

    def _without_url(self, requirement: str) -> str:
        if "@" not in requirement.partition(";")[0]:
            return requirement
        match = _URL_REQUIREMENT.fullmatch(requirement.strip())
        name, extras, marker = match.groups("") if match else ("a-package", "", "")
        return ("" if canonicalize_name(name) in self._problem.direct else _BY_URL) + name + extras + marker


@contextmanager
def _serving(index: _Index) -> Iterator[str]:
    """The secret in the address keeps this machine's other users away from private packages."""
    secret = os.urandom(16).hex()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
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
            """Only the command line prints."""

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_: object) -> None:
            """uv hangs up on the questions that it no longer needs answered."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{secret}"
        finally:
            server.shutdown()
