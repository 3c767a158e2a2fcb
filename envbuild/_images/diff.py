"""Comparing the contents of two images."""

import os
from dataclasses import dataclass
from typing import Any

from envbuild._images.refs import locate
from envbuild_attest.admission.gather.inventory import live_inventory
from envbuild_attest.scan.difference import Change, Difference, difference
from envbuild_core.home import Home
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import ImageConfig


@dataclass(frozen=True)
class SettingChange:
    """A setting that differs between two images. Its value is None in an image that does not set it."""

    name: str
    """`name`, `env.VARIABLE`, or `sandbox.KEY` for one of the spec's sandbox defaults."""
    before: object
    after: object


@dataclass(frozen=True)
class ImageDiff:
    """The differences between two images. It is false when there are none."""

    old: str
    """The digest of the first image."""
    new: str
    """The digest of the second image."""
    settings: tuple[SettingChange, ...]
    packages: tuple[Change, ...]
    models: tuple[Change, ...]
    files: tuple[Change, ...]
    embedded: tuple[Change, ...] = ()
    """The changes to the packages inside files. The detail `carrier` names the package or the file that holds each."""

    def __bool__(self) -> bool:
        return bool(self.settings or self.packages or self.models or self.files)

    @property
    def unexplained_files(self) -> tuple[Change, ...]:
        """The changes in `files` that do not just follow from a package being added, removed or given a new version."""
        replaced_purls: set[str] = set()
        for change in self.packages:
            old_purl = change.before["purl"] if change.before else None
            new_purl = change.after["purl"] if change.after else None
            if old_purl != new_purl:
                replaced_purls.update(purl for purl in (old_purl, new_purl) if purl)
        return tuple(
            change
            for change in self.files
            if any(side["owner"] not in replaced_purls for side in (change.before, change.after) if side)
        )

    def to_json(self) -> dict[str, Any]:
        """Return the document that `envbuild diff --json` prints."""
        return {
            "old": self.old,
            "new": self.new,
            **Difference(self.packages, self.models, self.files, self.embedded).to_json(),
            "settings": {change.name: {"before": change.before, "after": change.after} for change in self.settings},
        }


def diff(old: str | os.PathLike[str], new: str | os.PathLike[str]) -> ImageDiff:
    """Return the settings, packages, models and files that differ between two images.

    This scans the images' own bytes, so it needs no SBOM. It checks no signature.
    """
    home = Home.current()
    with Image(locate(old, home)) as before, Image(locate(new, home)) as after:
        before.check_chunks()
        after.check_chunks()
        found = difference(live_inventory(before, home), live_inventory(after, home))
    settings = _changed_settings(before.config, after.config)
    return ImageDiff(before.digest, after.digest, settings, found.packages, found.models, found.files, found.embedded)


def _changed_settings(old: ImageConfig, new: ImageConfig) -> tuple[SettingChange, ...]:
    before, after = _settings(old), _settings(new)
    pairs = (SettingChange(name, before.get(name), after.get(name)) for name in before | after)
    return tuple(pair for pair in pairs if pair.before != pair.after)


def _settings(config: ImageConfig) -> dict[str, object]:
    """Flatten an image's config into JSON values with dotted names."""
    settings: dict[str, object] = {"name": config.name}
    for key, value in config.env.items():
        settings[f"env.{key}"] = value
    for key, default in vars(config.sandbox).items():
        settings[f"sandbox.{key}"] = list(default) if isinstance(default, tuple) else default
    return settings
