"""The program that chooses conda packages with py-rattler. It reads only the channel's index, and unpacks no package.

It runs as a process of its own, because py-rattler's threads can crash the interpreter when it exits, and because a
process can be stopped when it takes too long. `pinning.py` writes the question to its standard input, as JSON. The
answer, on its standard output, has one of these sets of keys:

- `records`: the packages that were chosen.
- `invalid` and `problem`: a match specification that cannot be parsed, and the reason.
- `problem`: why no set of packages fits.
- `unreadable`: why the index cannot be read.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rattler
from rattler import exceptions
from rattler.networking import AddHeadersMiddleware, Client, RetryMiddleware


def _client(url: str, authorization: str | None) -> Client:
    """Return a client that sends the mirror's password to the mirror's host and to no other."""
    own_host = urlsplit(url).hostname

    def headers(host: str, path: str) -> dict[str, str] | None:
        return {"Authorization": authorization} if authorization and host.strip("[]") == own_host else None

    return Client([RetryMiddleware(), AddHeadersMiddleware(headers)])


async def _solve(question: dict[str, Any], specs: list[rattler.MatchSpec]) -> list[rattler.RepoDataRecord]:
    """Choose the packages, preferring the builds in `kept`. The index may not add another channel to the search."""
    channels, subdirs, kept = [rattler.Channel(question["url"])], question["subdirs"], question["kept"]
    gateway = rattler.Gateway(Path(question["cache"]), client=_client(question["url"], question["authorization"]))
    known = await gateway.query(channels, subdirs, list(kept), recursive=False, channel_relations="disabled")
    solve = partial(
        rattler.solve,
        channels,
        specs,
        gateway=gateway,
        platforms=subdirs,
        locked_packages=[each for found in known for each in found if kept.get(each.name.normalized) == _sha256(each)],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
            )
            for name, version, build in question["virtual"]
        ],
        channel_relations="disabled",
        add_pip_as_python_dependency=True,
    )
    if question["preferences"]:
        with suppress(exceptions.SolverError):
            return await solve(constraints=[rattler.MatchSpec(text) for text in question["preferences"]])
    return await solve()


def _sha256(record: rattler.RepoDataRecord) -> str:
    return (record.sha256 or b"").hex()


def _describe(record: rattler.RepoDataRecord) -> dict[str, object]:
    texts = {key: str(getattr(record, key)) for key in ("version", "build", "subdir", "file_name")}
    return {**texts, "name": record.name.normalized, "size": record.size, "sha256": _sha256(record)}


def _answer(question: dict[str, Any]) -> dict[str, object]:
    specs = []
    for text in question["specs"]:
        try:
            specs.append(rattler.MatchSpec(text))
        except (exceptions.InvalidMatchSpecError, exceptions.PackageNameMatcherParseError) as error:
            return {"invalid": text, "problem": str(error)}
    try:
        return {"records": [_describe(record) for record in asyncio.run(_solve(question, specs))]}
    except exceptions.SolverError as error:
        return {"problem": str(error)}
    except (exceptions.GatewayError, exceptions.FetchRepoDataError, exceptions.InvalidChannelError) as error:
        return {"unreadable": str(error)}


if __name__ == "__main__":
    # Both endings skip the interpreter's own shutdown, where a crash would hide the outcome.
    try:
        json.dump(_answer(json.load(sys.stdin)), sys.stdout)
        sys.stdout.flush()
    except Exception as unexpected:
        sys.stderr.write(f"{unexpected!r}\n")
        os._exit(1)
    os._exit(0)
