"""Git's configuration and index as data. The host never runs git, so nothing that they name can run."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from envbuild_core import limits
from envbuild_core.errors import MalformedError

_ITEM = re.compile(
    r"""\[(?P<section>[\w.-]+)(?:[ \t]+"(?P<name>(?:[^"\\\n]|\\.)*+)")?\]
      | (?P<key>[A-Za-z][\w-]*+)[ \t]*+(?:=(?P<value>(?:"(?:[^"\\\n]|\\.)*+"|\\.|[^"\\\n\#;])*+))?
      | \S[^\n]*+""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}
_URL = re.compile(r"(?P<scheme>[a-zA-Z+]{1,20}://)(?:(?P<user>[^/]*)@)?(?P<rest>[^?#]*).*", re.DOTALL)

_SHARED = {
    "core": {"repositoryformatversion", "autocrlf", "eol", "filemode", "symlinks", "whitespace"}
    | {"sparsecheckout", "sparsecheckoutcone"},
    "extensions": {"objectformat", "refstorage", "partialclone"},
    "index": {"sparse"},
    "user": {"name", "email"},
    "remote": {"url", "pushurl", "fetch", "promisor", "partialclonefilter"},
    "branch": {"remote", "merge", "rebase"},
    "submodule": {"url", "active"},
}
# Inode numbers and owners differ in the guest. Without this its first `git status` would read every file.
_GUEST_CORE = "[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustCtime = false\n"


@dataclass(frozen=True)
class Setting:
    section: str
    name: str | None
    key: str
    value: str


def parse_config(data: bytes) -> list[Setting]:
    """The settings in one file. Includes are not read, and a line that makes no sense is passed over."""
    settings, section, name = [], "", None
    for item in _ITEM.finditer(os.fsdecode(data.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n")):
        if item["section"]:
            section, name = item["section"].lower(), item["name"] and re.sub(r"\\(.)", r"\1", item["name"])
        elif item["key"]:
            value = "true" if item["value"] is None else _unquote(item["value"].strip())
            settings.append(Setting(section, name, item["key"].lower(), value))
    return settings


def values(settings: Iterable[Setting], section: str, key: str) -> list[str]:
    return [setting.value for setting in settings if (setting.section, setting.key) == (section, key)]


def guest_config(settings: Iterable[Setting]) -> bytes:
    """A configuration with only what describes the repository: no command, no header, no password in an address."""
    text, current = _GUEST_CORE, "[core]\n"
    for setting in settings:
        if setting.key in _SHARED.get(setting.section, ()):
            header = f"[{setting.section} {_quote(setting.name)}]\n" if setting.name else f"[{setting.section}]\n"
            text += f"{header if header != current else ''}\t{setting.key} = {_quote(setting.value)}\n"
            current = header
    return os.fsencode(text)


def index_paths(data: bytes, hash_size: int) -> Iterator[str]:
    """The paths in an index of version 2, 3 or 4."""
    try:
        signature, version, entries = struct.unpack_from(">4sII", data)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError
        at, name = 12, b""
        for _ in range(entries):
            start = at
            (flags,) = struct.unpack_from(">H", data, at + 40 + hash_size)
            at += 42 + hash_size + (2 if flags & 0x4000 else 0)
            kept = b""
            if version == 4:
                dropped = data[at] & 0x7F
                while data[at] & 0x80 and dropped <= len(name):
                    at += 1
                    dropped = (dropped + 1) << 7 | data[at] & 0x7F
                kept, at = name[: len(name) - dropped], at + 1
            end = data.index(b"\0", at)
            name = kept + data[at:end]
            if len(name) > limits.MAX_PATH_BYTES:
                raise ValueError
            at = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
            yield os.fsdecode(name)
    except (ValueError, IndexError, struct.error):
        raise MalformedError("its git index is damaged") from None


def _unquote(text: str) -> str:
    return re.sub(r'\\(.)|"', lambda m: _ESCAPES.get(m[1], m[1]) if m[1] else "", text, flags=re.DOTALL)


def _quote(text: str) -> str:
    if url := _URL.search(text):
        user = url["user"].partition(":")[0] + "@" if url["user"] and "ssh" in url["scheme"] else ""
        text = text[: url.start()] + url["scheme"] + user + url["rest"]
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
