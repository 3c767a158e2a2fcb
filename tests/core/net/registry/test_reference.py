"""Parsing `oci://` references."""

import pytest

from envbuild_core.errors import InputError
from envbuild_core.net.registry.reference import RegistryReference


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("oci://Registry.Example.com/a/b", ("registry.example.com", "a/b", "latest", None)),
        ("oci://localhost:5000/a__b-c.d:V_1.0", ("localhost:5000", "a__b-c.d", "V_1.0", None)),
        (f"oci://[::1]:5000/a@sha256:{'0' * 64}", ("[::1]:5000", "a", None, f"sha256:{'0' * 64}")),
        (f"oci://[::1]/a:t@sha256:{'0' * 64}", ("[::1]", "a", "t", f"sha256:{'0' * 64}")),
        ("oci://index.docker.io/a:t", ("docker.io", "library/a", "t", None)),
    ],
)
def test_a_reference_is_read_as_docker_reads_it(text, parts):
    assert RegistryReference.parse(text) == RegistryReference(*parts)


@pytest.mark.parametrize(
    "text",
    [
        "r/a",
        "oci://r",
        "oci://r/A",
        "oci://r/a/../b",
        "oci://r/a:t?x",
        "oci://r:0/a",
        "oci://r/a@sha256:0",
        "oci://[:]/a",
    ],
)
def test_a_wrong_reference_is_explained(text):
    with pytest.raises(InputError, match="not a registry reference"):
        RegistryReference.parse(text)


@pytest.mark.parametrize("text", ["oci://me:hunter2@r/a", "oci://me:hunter2/x@r/a"])
def test_a_password_in_a_reference_is_refused_and_not_repeated(text):
    with pytest.raises(InputError, match="docker login") as caught:
        RegistryReference.parse(text)
    assert "hunter2" not in str(caught.value)
