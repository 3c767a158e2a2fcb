"""The names in a signer's folder."""

import pytest

from envbuild_core.errors import MalformedError
from envbuild_core.image.attestations import SBOM_BUNDLE, Attestation


@pytest.mark.parametrize(("folder", "name"), [("..", SBOM_BUNDLE), ("signer", "../x"), ("signer", "in-toto/../../x")])
def test_an_attestation_cannot_name_a_path_outside_its_folder(folder, name):
    with pytest.raises(MalformedError):
        Attestation(folder, {name: b""})
