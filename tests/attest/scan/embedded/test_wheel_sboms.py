"""The packages that a wheel's own SBOMs list."""

import json
from importlib.metadata import distribution

import pytest
from support.samples.carriers import cyclonedx

from envbuild_core import limits

PATH = "my_bridge-1.0.dist-info/sboms/native.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_is_shipped_is_listed_once_without_the_builders_paths(inside, encoding):
    document = cyclonedx(
        "pkg:pypi/my-bridge@1.0",
        "pkg:rpm/almalinux/libjpeg@1.5.3?arch=x86_64",
        {"type": "library", "purl": "pkg:cargo/outer@1", "components": [{"purl": "pkg:cargo/inner", "version": "2"}]},
        {"type": "library", "purl": "pkg:cargo/cc@1.0.0", "scope": "excluded"},
        {"type": "library", "name": "Little CMS", "version": "2.17", "purl": "not a purl"},
        {"type": "file", "name": "README"},
        {"type": "library", "name": None},
        "pkg:cargo/own@3?download_url=file:///home/builder#src/lib.rs",
        metadata={"component": {"type": "library", "purl": "pkg:cargo/own@3?download_url=file://."}},
    )
    expected = ["cargo/outer@1", "cargo/inner@2", "cargo/own@3", "generic/Little%20CMS@2.17"]
    expected.append("rpm/almalinux/libjpeg@1.5.3?arch=x86_64")
    assert inside(document.encode(encoding), PATH) == ({f"pkg:{each}" for each in expected}, "")


def test_spdx_is_read_too(inside):
    reference = {"referenceType": "purl", "referenceLocator": "pkg:npm/%40scope/ui@2.0.0"}
    packages = [{"name": "ui", "externalRefs": [reference]}, {"name": "zlib", "versionInfo": "NOASSERTION"}]
    document = json.dumps({"spdxVersion": "SPDX-2.3", "packages": packages})
    assert inside(document, PATH) == ({"pkg:npm/%40scope/ui@2.0.0", "pkg:generic/zlib"}, "")


def test_a_real_wheels_sbom_names_its_crates(inside):
    (path,) = [file for file in distribution("pydantic-core").files if file.parent.name == "sboms"]
    found, problem = inside(path.read_binary(), str(path))
    assert {"pkg:cargo/pyo3", "pkg:cargo/pydantic-core"} <= {purl.partition("@")[0] for purl in found}
    assert not problem


def test_an_sbom_elsewhere_is_not_believed(inside):
    assert inside(cyclonedx("pkg:cargo/a@1"), "my_bridge/sbom.cdx.json") == (set(), "")


@pytest.mark.parametrize(("text", "reason"), [("<bom/>", "not valid JSON"), ("[]", "neither"), (" " * 99, "limit")])
def test_an_sbom_that_cannot_be_read_is_reported(inside, monkeypatch, text, reason):
    monkeypatch.setattr(limits, "MAX_EMBEDDED_LIST_BYTES", 50)
    assert reason in inside(text, PATH)[1]
