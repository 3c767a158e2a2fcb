"""A package URL as a pattern: `pkg:pypi/example` is every version, and `pkg:npm/other@1.2.3` just one."""

import re
from dataclasses import dataclass

from envbuild_core.errors import InputError
from envbuild_core.text import did_you_mean

TYPES = ("deb", "generic", "huggingface", "nix", "npm", "pypi")


@dataclass(frozen=True)
class PackagePattern:
    type: str
    namespace: str
    name: str
    version: str | None

    @classmethod
    def parse(cls, text: str) -> "PackagePattern":
        pattern = cls._read(text.strip())
        if pattern is None or re.search(r"[\s*<>=!,]", f"{pattern.name}{(pattern.version or '').replace('!', '')}"):
            raise InputError(
                f"{text!r} is not a package URL", hint="write pkg:pypi/example or, for one version, pkg:npm/other@1.2.3"
            )
        if pattern.type not in TYPES:
            hint = did_you_mean(pattern.type, TYPES) or f"the types are {', '.join(TYPES)}"
            raise InputError(f"no image has packages of the type in {text!r}", hint=hint)
        return pattern

    def matches(self, purl: str) -> bool:
        """Qualifiers play no part, and names and versions compare as their ecosystem compares them."""
        other = self._read(purl)
        if other is None or (self.type, self.namespace, self.name) != (other.type, other.namespace, other.name):
            return False
        return self.version in (None, other.version)

    @classmethod
    def _read(cls, text: str) -> "PackagePattern | None":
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

            name, version = canonicalize_name(name), version and canonicalize_version(version)
        return cls(purl.type, namespace, name, version)
