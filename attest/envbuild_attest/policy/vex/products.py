"""The things that a VEX statement can be about, and whether they are a given image or a package in it."""

import operator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from envbuild_attest.advisories.subjects import Copy
from envbuild_attest.advisories.versions import version_key
from envbuild_attest.policy.purls import PackagePattern
from envbuild_attest.policy.vex.identity import ImageIdentity
from envbuild_attest.scan.inventory import Inventory, Package

_ECOSYSTEMS = {"deb": "Debian", "pypi": "PyPI", "npm": "npm", "golang": "Go", "cargo": "crates.io", "maven": "Maven"}
_BOUNDS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


class Purl(NamedTuple):
    """A package URL. As in OpenVEX's own library, one that leaves out a version or a qualifier stands for any."""

    pattern: PackagePattern
    qualifiers: frozenset[tuple[str, str]] = frozenset()
    subpath: str = ""
    """The place of one copy, as in the references of envbuild's own SBOMs."""

    @staticmethod
    @lru_cache(maxsize=10_000)
    def parse(text: str) -> "Purl | None":
        """Return the purl in `text`, or None if it is not one."""
        from packageurl import PackageURL

        pattern = PackagePattern.normalised(text)
        if pattern is None:
            return None
        parsed = PackageURL.from_string(text)
        qualifiers = parsed.qualifiers if isinstance(parsed.qualifiers, dict) else {}
        return Purl(pattern, frozenset(qualifiers.items()), parsed.subpath or "")

    def is_package(self, package: Package) -> bool:
        """Return whether everything that this purl says is true of `package`."""
        actual = Purl.parse(package.purl)
        if actual is None or not self.pattern.matches(package.purl):
            return False
        return self.qualifiers <= actual.qualifiers and self.subpath in ("", package.place.lstrip("/"))

    def is_image(self, image: ImageIdentity) -> bool:
        """Return whether this is an `oci` purl with the image's digest, or with nothing but its signed name."""
        if self.pattern.type != "oci":
            return False
        if self.pattern.version:
            return self.pattern.version == image.digest
        return not self.qualifiers and self.pattern.name == (image.name or "").lower()


class VersionConstraints(NamedTuple):
    """A set of versions, in the notation of `vers`, such as `vers:pypi/>=1.0|!=1.3|<2.0`."""

    constraints: tuple[tuple[str, str], ...]
    """Each is a comparator and a version. None at all stands for every version."""

    @classmethod
    def parse(cls, text: str) -> "VersionConstraints | None":
        """Return the range in `text`, or None if it is not one."""
        scheme, _, rest = "".join(text.split()).partition("/")
        if not scheme.startswith("vers:") or not rest.strip("|"):
            return None
        if rest == "*":
            return cls(())
        constraints = []
        for part in rest.strip("|").split("|"):
            version = part.lstrip("<>=!")
            comparator = part.removesuffix(version) or "="
            if not version or comparator not in ("=", "!=", *_BOUNDS):
                return None
            constraints.append((comparator, unquote(version)))
        return cls(tuple(constraints))

    def holds(self, version: str, purl_type: str) -> bool:
        """Return whether a version is in the set. If some version cannot be ordered, only the same text matches."""
        ecosystem = _ECOSYSTEMS.get(purl_type)
        texts = [version, *(text for _, text in self.constraints)]
        key, *keys = [version_key(ecosystem, text) if ecosystem else None for text in texts]
        if key is None or None in keys:
            return not self.constraints or ("=", version) in self.constraints
        ordered = sorted((each or b"", sign) for each, (sign, _) in zip(keys, self.constraints, strict=True))
        if (key, "!=") in ordered:
            return False
        if (key, "=") in ordered:
            return True
        bounds = [(bound, sign) for bound, sign in ordered if sign in _BOUNDS]
        if not bounds:
            return all(sign == "!=" for _, sign in ordered)
        # Lower and upper bounds alternate, so the nearest bound on each side decides.
        below = [each for each in bounds if each[0] <= key][-1:]
        above = [each for each in bounds if each[0] >= key][:1]
        return all(_BOUNDS[sign](key, bound) for bound, sign in below + above)


@dataclass(frozen=True)
class Product:
    """An image or a package, by the identifiers that a statement gives. With none that we know, it matches nothing."""

    purls: tuple[Purl, ...] = ()
    digests: tuple[str, ...] = ()
    versions: VersionConstraints | None = None
    """If set, only these versions are meant."""
    sbom: str | None = None
    """If set, the statement is only about the image whose SBOM has this serial number."""
    subcomponents: tuple["Product", ...] = ()
    """If there are any, the statement is only about flaws in these parts of the product."""

    def covers(self, copy: Copy, image: ImageIdentity) -> bool:
        """Return whether a statement about this product is about a flaw in one copy of a package.

        The product may be that package, a package that carries it, or the image.
        """
        if self.sbom is not None and self.sbom != _serial_number(image):
            return False
        if not self._is_image(image) and not any(map(self._is_package, copy)):
            return False
        return not self.subcomponents or any(part._is_package(each) for part in self.subcomponents for each in copy)

    def _is_package(self, package: Package) -> bool:
        if not any(purl.is_package(package) for purl in self.purls):
            return False
        return self.versions is None or self.versions.holds(package.version, package.ecosystem)

    def _is_image(self, image: ImageIdentity) -> bool:
        if self.versions is not None and not self.versions.holds(image.digest or "", "oci"):
            return False
        if self.digests:
            return image.digest in self.digests
        if self.purls:
            return any(purl.is_image(image) for purl in self.purls)
        return self.sbom is not None


@lru_cache(maxsize=16)
def _serial_number(image: ImageIdentity) -> str | None:
    """Return the serial number of the SBOM that envbuild writes for an image, which depends only on its digest."""
    from envbuild_attest.sbom.claims import claims_of

    return str(claims_of(Inventory(""), name="", digest=image.digest).serial_number) if image.digest else None
