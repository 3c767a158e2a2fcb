"""Parses git's configuration files, and writes the reduced configuration that a guest gets."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

_ITEM = re.compile(
    r"""\[(?P<section>[\w.-]+)(?:[ \t]+"(?P<name>(?:[^"\\\n]|\\.)*+)")?\]
      | (?P<key>[A-Za-z][\w-]*+)[ \t]*+(?:=(?P<value>(?:"(?:[^"\\\n]|\\.)*+"|\\.|[^"\\\n\#;])*+))?
      | \S[^\n]*+""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}
_URL = re.compile(r"(?P<scheme>[a-zA-Z+]{1,20}://)(?:(?P<user>[^/]*)@)?(?P<rest>[^?#]*).*", re.DOTALL)

_COPIED_TO_GUEST = {
    "core": {"repositoryformatversion", "autocrlf", "eol", "filemode", "symlinks", "whitespace"}
    | {"sparsecheckout", "sparsecheckoutcone"},
    "extensions": {"objectformat", "refstorage", "partialclone"},
    "index": {"sparse"},
    "user": {"name", "email"},
    "remote": {"url", "pushurl", "fetch", "promisor", "partialclonefilter"},
    "branch": {"remote", "merge", "rebase"},
    "submodule": {"url", "active"},
}
# Inode numbers and owners differ in the guest. Without these settings, its first `git status` would read every file.
_GUEST_CORE = "[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustCtime = false\n"


@dataclass(frozen=True)
class GitSetting:
    """One `key = value` line of a git configuration, under the header `[section "name"]`."""

    section: str
    name: str | None
    key: str
    value: str


def parse_config(data: bytes) -> list[GitSetting]:
    """Return the settings in one file. Includes are not followed, and lines that cannot be parsed are skipped."""
    settings, section, name = [], "", None
    for item in _ITEM.finditer(os.fsdecode(data.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n")):
        if item["section"]:
            section = item["section"].lower()
            name = None if item["name"] is None else re.sub(r"\\(.)", r"\1", item["name"])
        elif item["key"]:
            value = "true" if item["value"] is None else _unquote(item["value"].strip())
            settings.append(GitSetting(section, name, item["key"].lower(), value))
    return settings


def config_values(settings: Iterable[GitSetting], section: str, key: str) -> list[str]:
    """Return every value of `key` in `section` or its subsections, in order."""
    return [setting.value for setting in settings if (setting.section, setting.key) == (section, key)]


def guest_config(settings: Iterable[GitSetting]) -> bytes:
    """Return the `.git/config` for the guest, with only the settings that describe the repository.

    It has no commands and no HTTP headers, and its URLs have no passwords or tokens.
    """
    text, current = _GUEST_CORE, "[core]\n"
    for setting in settings:
        if setting.key in _COPIED_TO_GUEST.get(setting.section, ()):
            header = f"[{setting.section} {_quote(setting.name)}]\n" if setting.name else f"[{setting.section}]\n"
            if header != current:
                text += header
                current = header
            text += f"\t{setting.key} = {_quote(setting.value)}\n"
    return os.fsencode(text)


def _unquote(text: str) -> str:
    return re.sub(r'\\(.)|"', lambda m: _ESCAPES.get(m[1], m[1]) if m[1] else "", text, flags=re.DOTALL)


def _quote(text: str) -> str:
    """Quote a value or a subsection's name. A URL in it loses its query and its login, except for an SSH user name."""
    if url := _URL.search(text):
        user = url["user"].partition(":")[0] + "@" if url["user"] and "ssh" in url["scheme"] else ""
        text = text[: url.start()] + url["scheme"] + user + url["rest"]
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
