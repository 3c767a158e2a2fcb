"""Which signed name each store name and each registry tag stands for.

A signature covers the name inside an image, and not the name under which the image is stored or served. So a store
name or a tag is bound to the signed name that it first had, and admission refuses another image in its place. This is
trust on first use. The bindings are kept in one file, `bindings.json`, in the store.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from envbuild_core.errors import EnvbuildError, check_format
from envbuild_core.files import locked, write_atomic
from envbuild_core.image.folder import read_config, read_manifest
from envbuild_core.image.manifest import Manifest
from envbuild_core.parsing.documents import member, parse_object

if TYPE_CHECKING:
    from envbuild_core.image.store import Store

FORMAT = 1
PULLED = "pulled.json"
"""Beside a stored image: for each repository, the content digests of the attestations that came from it."""


@dataclass(frozen=True)
class Binding:
    """What an image must be called to be the one that a store name or a tag stands for."""

    signed_names: tuple[str, ...] = ()
    """The image must have one of these. There are none before the first use."""
    repository: str | None = None
    """Until an image has been admitted: the last part of its repository, which a limited signer must cover too."""


class Bindings:
    """The bindings of one store. A key is a store name, or an `oci://` reference with its tag."""

    def __init__(self, store: "Store") -> None:
        self._store = store
        self._path = store.root / "bindings.json"
        if not self._path.exists():
            with locked(store.home.lock_file("bindings")):
                if not self._path.exists():
                    self._write(self._adopt())

    def get(self, key: str) -> Binding | None:
        """The binding of `key`, if it has one."""
        return self._read().get(key)

    def set(self, key: str, binding: Binding) -> None:
        """Bind `key`, in place of any binding that it has."""
        with self._editing() as bindings:
            bindings[key] = binding

    def set_first(self, key: str, binding: Binding) -> Binding:
        """Bind `key` unless it is bound already, and return the binding that holds."""
        with self._editing() as bindings:
            return bindings.setdefault(key, binding)

    def forget(self, *keys: str) -> bool:
        """Drop the bindings of `keys`, and say whether there was one."""
        with self._editing() as bindings:
            dropped = [bindings.pop(key) for key in keys if key in bindings]
        return bool(dropped)

    def signed_names(self, digest: str) -> tuple[str, ...]:
        """The name inside a stored image. There is none if the image is too damaged to tell."""
        try:
            folder = self._store.folder(digest)
            return (read_config(folder, Manifest.parse(read_manifest(folder))).name,)
        except EnvbuildError:
            return ()

    def _adopt(self) -> dict[str, Binding]:
        """The bindings of a store from before they were kept: whatever each name means now.

        Such a store recorded repositories and not their tags, so a repository is bound to all that came from it.
        """
        bindings = {}
        for tag in self._store.tags():
            if names := self.signed_names(tag.digest):
                bindings[tag.name] = Binding(names)
        for digest in self._store.digests():
            record = self._store.folder(digest) / PULLED
            for origin in parse_object(record.read_bytes(), str(record)) if record.exists() else ():
                earlier = bindings.get(origin, Binding()).signed_names
                bindings[origin] = Binding(tuple(sorted({*earlier, *self.signed_names(digest)})))
        return bindings

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Binding]]:
        with locked(self._store.home.lock_file("bindings")):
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
