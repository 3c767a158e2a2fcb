"""The part of `envbuild gc` that deals with saved changes."""

from envbuild_core.home import Home
from envbuild_core.maintenance import Garbage, disk_usage
from envbuild_runtime.workspace.changes import saved, storage


def collect(home: Home, dry_run: bool = False) -> list[Garbage]:
    """Remove and return the saves that are neither pending nor running. With `dry_run`, only return them."""
    garbage = []
    for changes in saved.every(home):
        if not changes.is_pending and changes.state != "running":
            garbage.append(Garbage("changes", changes.id, disk_usage(storage.saves_folder(home) / changes.id)))
            if not dry_run:
                changes.discard()
    return garbage


def images_in_use(home: Home) -> set[str]:
    """Return the digests of the images whose sandboxes left changes that are still pending."""
    images = (changes.origin.context.get("image") for changes in saved.every(home) if changes.is_pending)
    return {image for image in images if isinstance(image, str)}
