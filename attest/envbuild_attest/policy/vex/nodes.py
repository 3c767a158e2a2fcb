"""Typed access to the JSON in a VEX file. An error names the file and the entry."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from envbuild_attest.policy.vex.products import Purl
from envbuild_core.errors import InputError
from envbuild_core.text import did_you_mean, printable

_CHARS_KEPT = 300


class JsonNode:
    """One value in a file, which knows its place there, such as `statements[2].status`.

    A member that is absent or null is a node too, and reads as empty.
    """

    def __init__(self, value: Any, file: Path, reached_by: tuple["JsonNode", str | int] | None = None) -> None:
        self.value, self.file, self._reached_by = value, file, reached_by

    @property
    def place(self) -> str:
        """The path to this value. It is worked out only when needed, since in a deep file the paths are long."""
        steps, reached_by = [], self._reached_by
        while reached_by:
            parent, step = reached_by
            steps.append(f".{step}" if isinstance(step, str) else f"[{step}]")
            reached_by = parent._reached_by
        return "".join(reversed(steps)).removeprefix(".")

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "JsonNode":
        if self and not isinstance(self.value, dict):
            raise self.error("must be an object")
        return JsonNode((self.value or {}).get(key), self.file, (self, key))

    def error(self, problem: str, hint: str | None = None) -> InputError:
        """Return an error, for the caller to raise. `problem` continues the sentence after this value's place."""
        return InputError(f"{self.file}: `{self.place}` {problem}", hint=hint)

    def elements(self) -> list["JsonNode"]:
        """Return the elements of a list. Places count from 1, as they do in the policy."""
        if self and not isinstance(self.value, list):
            raise self.error("must be a list")
        return [JsonNode(each, self.file, (self, n)) for n, each in enumerate(self.value or (), start=1)]

    def text(self) -> str:
        """Return a string, without the space around it."""
        if self and not isinstance(self.value, str):
            raise self.error("must be text")
        return str(self.value or "").strip()

    def required(self) -> str:
        """Return a string that must not be empty."""
        if not self.text():
            raise self.error("is required")
        return self.text()

    def remark(self) -> str:
        """Return free text as one short, printable line, to be shown to people."""
        return printable(" ".join(self.text()[:_CHARS_KEPT].split()))

    def choice(self, choices: Collection[str]) -> str:
        """Return a string that is empty or is one of `choices`."""
        if self.text() and self.text() not in choices:
            problem = f"must be one of {', '.join(choices)}, not {self.remark()!r}"
            raise self.error(problem, did_you_mean(self.remark(), choices))
        return self.text()

    def time(self) -> datetime | None:
        """Return a time. One without a zone is in UTC."""
        if not self.text():
            return None
        try:
            time = datetime.fromisoformat(self.text().upper())
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            raise self.error(f"is not a time: {self.remark()!r}", "write it as 2027-03-01T12:00:00Z") from None

    def purl(self, text: str | None = None) -> Purl:
        """Return a package URL, or the one in `text`, which is a part of this value."""
        purl = Purl.parse(text or self.text())
        if purl is None:
            raise self.error(f"is not a package URL: {self.remark()!r}", "write it as pkg:pypi/example@1.2.3")
        return purl
