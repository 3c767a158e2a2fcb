"""The record of which signed name each store name and each registry tag stands for.

A signature covers the name inside an image, which is called its signed name. It does not cover the name under which the
image is stored or served. So a store name or a tag is bound to the signed name that it first had, and admission refuses
an image with another signed name in its place. This is trust on first use. The bindings are kept in one file,
`bindings.json`, in the store.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from envbuild_core.errors import check_format
from envbuild_core.files import locked, write_atomic
from envbuild_core.parsing.documents import member, parse_object

FORMAT = 1
PULLED = "pulled.json"
"""The file in a stored image's folder that lists, by repository, the attestations that were pulled from there."""


@dataclass(frozen=True)
class Binding:
    """The signed names that an image may have when it is asked for by one store name or tag."""

    signed_names: tuple[str, ...] = ()
    """The image must have one of these names. There are none before the first use."""
    repository: str | None = None
    """The last part of the repository that the image was first pulled from, kept until an image is admitted.

    A signer that the policy limits to certain image names must be allowed to sign this name too.
    """


class Bindings:
    """The bindings in one file. `Store.bindings` opens those of a store.

    A key is a store name, or an `oci://` reference with its tag. If the file at `path` does not exist, it is created
    with the bindings that `initial` returns. Every change is made while holding `lock_file`.
    """

    def __init__(self, path: Path, lock_file: Path, initial: Callable[[], dict[str, Binding]]) -> None:
        self._path = path
        self._lock_file = lock_file
        if not path.exists():
            with locked(lock_file):
                if not path.exists():  # Another process may have created it while this one waited for the lock.
                    self._write(initial())

    def get(self, key: str) -> Binding | None:
        """Return the binding of `key`, or None if it has none."""
        return self._read().get(key)

    def set(self, key: str, binding: Binding) -> None:
        """Bind `key`, replacing any binding that it has."""
        with self._editing() as bindings:
            bindings[key] = binding

    def set_first(self, key: str, binding: Binding) -> Binding:
        """Bind `key` unless it is already bound, and return the binding that it then has."""
        with self._editing() as bindings:
            return bindings.setdefault(key, binding)

    def forget(self, *keys: str) -> bool:
        """Remove the bindings of `keys`, and return whether there were any."""
        with self._editing() as bindings:
            dropped = [bindings.pop(key) for key in keys if key in bindings]
        return bool(dropped)

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Binding]]:
        """Yield the bindings under the lock, and write them back if the block changed them."""
        with locked(self._lock_file):
            before = self._read()
            after = dict(before)
            yield after
            if after != before:
                self._write(after)

    def _read(self) -> dict[str, Binding]:
        what = str(self._path)
        document = parse_object(self._path.read_bytes(), what)
        check_format(what, document.get("format"), FORMAT)
        return {
            key: Binding(tuple(member(value, "signed_names", list, what)), value.get("repository"))
            for key, value in member(document, "bindings", dict, what).items()
        }

    def _write(self, bindings: dict[str, Binding]) -> None:
        document = {"format": FORMAT, "bindings": {key: asdict(binding) for key, binding in bindings.items()}}
        write_atomic(self._path, json.dumps(document, indent=1).encode() + b"\n")
