from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from envbuild._images.registry_ref import RegistryRef
from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild_core.digests import short
from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.image.attestations import ATTESTATIONS
from envbuild_core.image.folder import IMAGE_FILES
from envbuild_core.image.manifest import MANIFEST
from envbuild_core.image.store import Store, Tag
from envbuild_core.parsing.units import format_size


def command(
    forget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Drop this name, so that `gc` may free its image, or unbind this oci:// tag."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the images in the store.

    SIGNATURES counts attestations, trusted or not: `envbuild verify` judges them.

    ```
    envbuild images --forget analyst && envbuild gc
    ```
    """
    store = Store(Home.current())
    for name in forget or ():
        _forget(name, store)
    with store.lock(shared=True):
        tags = [tag for tag in store.tags() if store.has(tag.digest)]
        unnamed = sorted(set(store.digests()) - {tag.digest for tag in tags})
        rows = [_row(store, tag.digest, tag) for tag in tags] + [_row(store, digest, None) for digest in unnamed]
    if as_json:
        output.document(rows)
    elif rows:
        output.table(("name", "digest", "size", "signatures", "added", "origin"), map(_cells, rows))
    else:
        output.say("The store has no images.")
        output.next_step("envbuild init && envbuild lock && envbuild sign")


def _forget(name: str, store: Store) -> None:
    if not name.startswith("oci://"):
        store.untag(name)
    elif not RegistryRef.parse(name).forget(store.bindings()):
        raise InputError(f"{name} is not bound to a signed name")


def _row(store: Store, digest: str, tag: Tag | None) -> dict[str, Any]:
    folder = store.folder(digest)
    return {
        "name": tag and tag.name,
        "digest": digest,
        "size": sum((folder / name).stat().st_size for name in IMAGE_FILES if (folder / name).exists()),
        "signers": sorted(path.name for path in folder.glob(f"{ATTESTATIONS}/*")),
        "added": datetime.fromtimestamp((folder / MANIFEST).stat().st_mtime, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "origin": tag and tag.origin,
    }


def _cells(row: dict[str, Any]) -> list[str]:
    size, signatures = format_size(row["size"]), str(len(row["signers"]))
    return [row["name"] or "-", short(row["digest"]), size, signatures, row["added"], row["origin"] or "-"]
