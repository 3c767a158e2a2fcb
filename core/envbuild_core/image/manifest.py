"""The two documents that describe an image: its OCI manifest, whose SHA-256 is the image digest, and its config."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from envbuild_core import limits
from envbuild_core.digests import canonical_json, digest_bytes, is_digest
from envbuild_core.errors import InputError, MalformedError, UnsupportedFormatError, check_format
from envbuild_core.image.chunks import CHUNK_BYTES
from envbuild_core.parsing.documents import member, parse_object
from envbuild_core.platform import PLATFORM

FORMAT = 1

MANIFEST = "manifest.json"
CONFIG = "config.json"
ROOTFS = "rootfs.erofs"
VERITY = "rootfs.verity"
KERNEL = "vmlinux"
INITRD = "initrd"
LOCK = "envbuild.lock"

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
ARTIFACT_TYPE = "application/vnd.envbuild.image.v1"
CONFIG_TYPE = "application/vnd.envbuild.config.v1+json"
LAYER_TYPES = {
    ROOTFS: "application/vnd.envbuild.rootfs.v1.erofs",
    VERITY: "application/vnd.envbuild.verity.v1",
    KERNEL: "application/vnd.envbuild.kernel.v1",
    INITRD: "application/vnd.envbuild.initrd.v1",
    LOCK: "application/vnd.envbuild.lock.v1+json",
}
TITLE = "org.opencontainers.image.title"

VERITY_BLOCK_BYTES = 4096

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_HEX = re.compile(r"[0-9a-f]{64}")


def is_image_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None and not name.endswith(".toml")


def check_image_name(name: str) -> str:
    if not is_image_name(name):
        raise InputError(
            f"{name!r} is not an image name",
            hint="use up to 64 lower-case letters, digits, dots, dashes and underscores, not ending in .toml",
        )
    return name


@dataclass(frozen=True)
class Descriptor:
    media_type: str
    digest: str
    size: int

    @classmethod
    def parse(cls, value: object, what: str) -> "Descriptor":
        digest, size = member(value, "digest", str, what), member(value, "size", int, what)
        if not is_digest(digest) or size < 0:
            raise MalformedError(f"{what} has an invalid digest or size")
        return cls(member(value, "mediaType", str, what), digest, size)

    def to_json(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}


@dataclass(frozen=True)
class Manifest:
    raw: bytes
    config: Descriptor
    layers: Mapping[str, Descriptor]

    @property
    def digest(self) -> str:
        return digest_bytes(self.raw)

    @classmethod
    def create(cls, config: Descriptor, layers: Mapping[str, Descriptor]) -> "Manifest":
        document = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "artifactType": ARTIFACT_TYPE,
            "config": config.to_json(),
            "layers": [layers[name].to_json() | {"annotations": {TITLE: name}} for name in LAYER_TYPES],
        }
        return cls.parse(canonical_json(document))

    @classmethod
    def parse(cls, raw: bytes) -> "Manifest":
        document = parse_object(raw, MANIFEST)
        kind = document.get("artifactType")
        if kind != ARTIFACT_TYPE and str(kind).startswith(ARTIFACT_TYPE.removesuffix("1")):
            raise UnsupportedFormatError(f"the image has format {kind}, which is newer", hint="upgrade envbuild")
        if (document.get("schemaVersion"), document.get("mediaType"), kind) != (2, MANIFEST_TYPE, ARTIFACT_TYPE):
            raise MalformedError(f"{MANIFEST} does not describe an envbuild image")
        listed = member(document, "layers", list, MANIFEST)
        names = [member(member(layer, "annotations", dict, MANIFEST), TITLE, str, MANIFEST) for layer in listed]
        if names != list(LAYER_TYPES):
            raise MalformedError(f"{MANIFEST} must list the layers {', '.join(LAYER_TYPES)}")
        config = _descriptor(document.get("config"), CONFIG, CONFIG_TYPE, limits.MAX_CONFIG_BYTES)
        layers = {
            name: _descriptor(layer, name, LAYER_TYPES[name], _layer_limit(name))
            for name, layer in zip(names, listed, strict=True)
        }
        return cls(raw, config, layers)


@dataclass(frozen=True)
class Verity:
    """dm-verity format 1 with SHA-256, 4096-byte blocks and no superblock. Both values are 64 hex digits."""

    root: str
    salt: str


@dataclass(frozen=True)
class SandboxDefaults:
    """The spec's `[sandbox]`, with sizes in bytes."""

    cpus: int = 1
    memory: int = 1 * limits.GIB
    disk: int = 4 * limits.GIB
    allow_hosts: tuple[str, ...] = ()


@dataclass(frozen=True)
class ImageConfig:
    name: str
    verity: Verity
    chunks: Mapping[str, tuple[str, ...]]
    env: Mapping[str, str]
    sandbox: SandboxDefaults

    def to_bytes(self) -> bytes:
        return canonical_json(
            {
                "format": FORMAT,
                "name": self.name,
                "platform": PLATFORM.nix,
                "verity": asdict(self.verity),
                "chunks": {"size": CHUNK_BYTES, "sha256": dict(self.chunks)},
                "env": dict(self.env),
                "sandbox": asdict(self.sandbox),
            }
        )

    @classmethod
    def parse(cls, raw: bytes) -> "ImageConfig":
        document = parse_object(raw, CONFIG)
        check_format("the image", document.get("format"), FORMAT)
        if (platform := member(document, "platform", str, CONFIG)) != PLATFORM.nix:
            raise UnsupportedFormatError(f"the image is for {platform}, and this envbuild knows only {PLATFORM.nix}")
        name = member(document, "name", str, CONFIG)
        verity = Verity(*(member(document.get("verity"), key, str, CONFIG) for key in ("root", "salt")))
        hashes = member(document.get("chunks"), "sha256", dict, CONFIG)
        chunks = {layer: _strings(hashes, layer) for layer in LAYER_TYPES}
        env = member(document, "env", dict, CONFIG)
        sandbox = document.get("sandbox")
        cpus, memory, disk = (member(sandbox, key, int, CONFIG) for key in ("cpus", "memory", "disk"))
        valid = {
            "name": is_image_name(name),
            "verity": _HEX.fullmatch(verity.root) and _HEX.fullmatch(verity.salt),
            "chunks": document["chunks"].get("size") == CHUNK_BYTES,
            "env": all(isinstance(v, str) and k and "=" not in k and "\0" not in k + v for k, v in env.items()),
            "sandbox": min(cpus, memory, disk) > 0,
        }
        for key, holds in valid.items():
            if not holds:
                raise MalformedError(f"{CONFIG} has no valid `{key}`")
        return cls(name, verity, chunks, env, SandboxDefaults(cpus, memory, disk, _strings(sandbox, "allow_hosts")))


def _strings(parent: object, key: str) -> tuple[str, ...]:
    values = member(parent, key, list, CONFIG)
    if not all(isinstance(value, str) for value in values):
        raise MalformedError(f"{CONFIG} has no valid `{key}`")
    return tuple(values)


def _layer_limit(name: str) -> int:
    return limits.MAX_LAYER_BYTES if name in (ROOTFS, VERITY) else limits.MAX_BOOT_LAYER_BYTES


def _descriptor(value: object, name: str, media_type: str, limit: int) -> Descriptor:
    descriptor = Descriptor.parse(value, f"{MANIFEST}'s entry for {name}")
    if descriptor.media_type != media_type:
        raise MalformedError(f"{MANIFEST} gives {name} the wrong media type")
    if descriptor.size > limit:
        raise MalformedError(f"{name} is over the limit of {limit:,} bytes")
    return descriptor
