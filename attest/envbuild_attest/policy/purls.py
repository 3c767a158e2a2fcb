"""Matching packages by package URL (purl), as the policy's rules and the audit log's search do."""

import re
from dataclasses import dataclass
from functools import lru_cache

from envbuild_attest.scan.inventory import Package
from envbuild_core.errors import InputError
from envbuild_core.text import did_you_mean

_EMBEDDED_TYPES = ("cargo", "golang", "maven")


@dataclass(frozen=True)
class PackagePattern:
    """A normalised package URL that stands for one version of a package, or for all of them.

    `pkg:pypi/example` matches every version, and `pkg:npm/other@1.2.3` matches only that one.
    """

    type: str
    namespace: str
    name: str
    version: str | None

    @classmethod
    def parse(cls, text: str) -> "PackagePattern":
        """Parse a pattern that a user wrote, or raise `InputError`.

        Wildcards and version ranges are errors, because they would be taken literally and so match nothing.
        """
        pattern = cls.normalised(text.strip())
        if pattern is None or pattern._has_range_syntax():
            raise InputError(
                f"{text!r} is not a package URL", hint="write pkg:pypi/example or, for one version, pkg:npm/other@1.2.3"
            )
        types = _purl_types()
        if pattern.type not in types:
            hint = did_you_mean(pattern.type, types) or f"the types are {', '.join(types)}"
            raise InputError(f"no image has packages of the type in {text!r}", hint=hint)
        return pattern

    def matches(self, purl: str) -> bool:
        """Return whether `purl` names this package, and this version if the pattern has one.

        Qualifiers are ignored, and so is the case of a name. Python's names and versions are compared in their
        canonical forms, so `3.6` matches `3.6.0`.
        """
        if not purl.lower().startswith(f"pkg:{self.type}/"):
            return False
        other = self.normalised(purl)
        if other is None or (self.type, self.namespace, self.name) != (other.type, other.namespace, other.name):
            return False
        return self.version in (None, other.version)

    def matches_package(self, package: Package) -> bool:
        """Return whether this names the package, or the Debian source package from which it was built."""
        if self.matches(package.purl):
            return True
        return self.name == package.source and self.type == "deb" and self.version in (None, package.source_version)

    def __str__(self) -> str:
        path = "/".join(filter(None, (self.type, self.namespace, self.name)))
        return f"pkg:{path}@{self.version}" if self.version else f"pkg:{path}"

    def _has_range_syntax(self) -> bool:
        # A version may hold `!`, which ends the epoch in a Python version such as `1!2.0`.
        version = (self.version or "").replace("!", "")
        return re.search(r"[\s*<>=!,]", self.name + version) is not None

    @staticmethod
    @lru_cache(maxsize=10_000)
    def normalised(text: str) -> "PackagePattern | None":
        """Return a purl in the form in which it is compared, or None if `text` is not a purl."""
        from packageurl import PackageURL

        try:
            purl = PackageURL.from_string(text)
        except ValueError:
            return None
        namespace, name, version = (purl.namespace or "").lower(), purl.name.lower(), purl.version
        if purl.type == "deb":
            namespace = namespace or "debian"
        elif purl.type == "pypi":
            from packaging.utils import canonicalize_name, canonicalize_version

            name = canonicalize_name(name)
            if version:
                version = canonicalize_version(version)
        elif purl.type == "golang":
            # Tools differ in whether they escape the slashes in a module's path, and in how they start a version.
            namespace, _, name = f"{namespace}/{name}".strip("/").rpartition("/")
            version = version and version.removeprefix("go").removeprefix("v")
        return PackagePattern(purl.type, namespace, name, version)


def _purl_types() -> list[str]:
    """Return the purl types that the scanner can give. A pattern of another type could never match, so it is wrong."""
    from envbuild_attest.scan.cataloguers.table import CATALOGUERS

    installed = [cataloguer.purl_type for cataloguer in CATALOGUERS if cataloguer.purl_type]
    return sorted({"generic", *_EMBEDDED_TYPES, *installed})
