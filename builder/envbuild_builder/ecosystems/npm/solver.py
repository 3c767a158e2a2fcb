"""Choosing the versions of npm packages, and their places in node_modules, with the host's npm.

npm runs in a scratch folder, so it reads none of the project's configuration, and it writes only a package-lock.json.
Scripts and git are turned off, so no package's code runs on the host.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from envbuild_builder.ecosystems.npm.tree import Tree
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError, HostError, InputError, NetworkError
from envbuild_core.home import Home
from envbuild_core.net.endpoints import Endpoint, redact
from envbuild_core.net.indexes import npm_registries
from envbuild_core.platform import PLATFORM
from envbuild_core.text import count

_OPTIONS = (
    *("--package-lock-only", "--package-lock", "--lockfile-version=3", "--save", "--no-dry-run", "--no-global"),
    *("--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--no-update-notifier", "--no-engine-strict"),
    *(f"--os={PLATFORM.os}", f"--cpu={PLATFORM.npm}", f"--libc={PLATFORM.libc}"),
    *("--loglevel=http", "--logs-max=0", "--color=false", "--no-json"),
    *("--fetch-retry-mintimeout=500", "--fetch-retry-maxtimeout=3000"),
)
"""npm's options. Even defaults are spelled out, since the user's own npm configuration could change them."""
_HINTS = {
    "E404": "check the package's name, and that its registry is in your npm configuration",
    "ETARGET": "check the version that is asked for",
    "ERESOLVE": "loosen or remove one of the requirements that it names",
}
_NOISE = re.compile(r"code |Log files|You can rerun|A complete log|(404 *)?(Note that you|tarball, folder|$)")
"""The lines of npm's error output that would not help the user."""


def solve(manifests: Tree, seed: Tree, node: str, home: Home, *, shallow: bool = False) -> Tree:
    """Resolve the `manifests` of a project and its members, by place, and return the `packages` of the resulting lock.

    `seed` is an earlier tree, whose versions npm keeps where they still fit, and `node` is the guest's version of Node.
    With `shallow`, only direct dependencies go at the top of node_modules. If one registry fails, the next is tried.
    """
    if not (npm := shutil.which("npm")):
        raise HostError("locking npm packages needs npm, which is not installed", hint="sudo apt-get install npm")
    members = [place for place in manifests if place]
    root = {"name": "image", **manifests[""], **({"workspaces": members} if members else {})}
    errors: list[EnvbuildError] = []
    for registry in npm_registries(home).default:
        with home.scratch() as folder:
            lock = folder / "package-lock.json"
            for place, manifest in manifests.items():
                (folder / place).mkdir(parents=True, exist_ok=True)
                (folder / place / "package.json").write_text(json.dumps(manifest if place else root))
            lock.write_text(json.dumps({"lockfileVersion": 3, "packages": {**seed, **manifests}}))
            command = [npm, "install", *_OPTIONS, f"--prefix={folder}", f"--cache={folder / 'cache'}"]
            command.append(f"--install-strategy={'shallow' if shallow else 'hoisted'}")
            status, stderr = _run(command, folder, _environment(registry, node))
            if status == 0:
                return dict(json.loads(lock.read_bytes())["packages"])
        errors.append(_explain(stderr))
        if not isinstance(errors[-1], NetworkError):
            raise errors[-1]
    raise errors[-1] if errors else InputError("no npm registry is configured")


def _run(command: list[str], folder: Path, environment: Mapping[str, str]) -> tuple[int, str]:
    """Run npm, and return its exit status and its error output. Its log of requests is reported as progress."""
    progress.detail("npm is choosing versions")
    errors, requests = [], 0
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stderr or ():
                if line.startswith("npm http fetch"):
                    requests += 1
                    progress.detail(f"npm is choosing versions: {count(requests, 'request')} done")
                elif not re.match("npm (http|notice|warn|WARN)", line):
                    errors.append(line)
        except BaseException:
            process.kill()
            raise
    return process.returncode, "".join(errors)


def _environment(registry: Endpoint, node: str) -> dict[str, str]:
    """Return npm's environment: the user's own, with the registry, its credential and the guest's Node version."""
    environment = {key: value for key, value in os.environ.items() if key.lower() != "npm_config_registry"}
    environment |= {"npm_config_registry": f"{registry.url}/", "ENVBUILD_GUEST_NODE": node}
    preload = json.dumps(str(Path(__file__).with_name("guest_version.cjs")), ensure_ascii=False)
    environment["NODE_OPTIONS"] = f"{environment.get('NODE_OPTIONS', '')} --require {preload}"
    if authorities := environment.get("SSL_CERT_FILE"):
        environment.setdefault("NODE_EXTRA_CA_CERTS", authorities)
    if registry.authorization:
        scheme, _, secret = registry.authorization.partition(" ")
        key = "_authToken" if scheme == "Bearer" else "_auth"
        environment[f"npm_config_{registry.url.partition(':')[2]}/:{key}"] = secret
    return environment


def _explain(stderr: str) -> EnvbuildError:
    """Turn npm's error output into an error with a hint. A `NetworkError` means that another registry might work."""
    lines = [re.sub(r"^npm (error|ERR!) ?", "", line) for line in redact(stderr).splitlines()]
    code = next((line.removeprefix("code ") for line in lines if line.startswith("code ")), "")
    if from_git := re.search(r"command false .*?(\S+://\S+|git@\S+)", "\n".join(lines)):
        problem = f"an npm package depends on {from_git[1]}, and git dependencies cannot be pinned"
        return InputError(problem, hint="use `overrides` in package.json to take it from a registry")
    reason = "\n".join(line for line in lines if not _NOISE.match(line)).partition("\nFix the upstream")[0]
    kind = EnvbuildError if code in ("ERESOLVE", "ENOSPC") else NetworkError
    return kind(f"cannot resolve the npm packages\n{reason[:4000]}", hint=_HINTS.get(code))
