"""The SBOMs of the example images, checked against the CycloneDX schema and against what syft finds."""

import json
import subprocess

import pytest
from packageurl import PackageURL
from support.commands import envbuild_json
from support.peers import offline_environment
from support.sbom import components, properties, schema_errors

from envbuild_core.image.store import Store

CATALOGUERS = "dpkg-db-cataloger,python-installed-package-cataloger,javascript-package-cataloger"


def syft(peer, folder, *arguments):
    with offline_environment(folder) as offline:
        environment = {**offline, "SYFT_CHECK_FOR_APP_UPDATE": "false", "SYFT_FILE_METADATA_SELECTION": "none"}
        return json.loads(subprocess.check_output([peer("syft"), *arguments, "-qo", "syft-json"], env=environment))


def identity(purl):
    """Return the parts of a purl that syft and envbuild should agree on."""
    parsed = PackageURL.from_string(purl)
    return parsed.type, parsed.namespace, parsed.name.replace(".", "-"), parsed.version


@pytest.mark.parametrize("name", ["base", "data-science", "coding-agent", "embeddings"])
def test_syft_finds_no_package_that_the_sbom_lacks_and_can_read_it(peer, workshop, in_workshop, tmp_path, name):
    sbom = envbuild_json("sbom", workshop.example(name))
    assert schema_errors(sbom) == []
    listed = {each["purl"] for each in components(sbom) if each["type"] == "library"}
    provided = {purl for each in components(sbom) for purl in properties(each).get("package:provides", "").split(",")}
    store = Store(in_workshop)
    image = store.folder(store.resolve(name).digest) / "rootfs.erofs"
    subprocess.run([peer("fsck.erofs"), f"--extract={tmp_path / 'root'}", image], check=True)

    found = syft(peer, tmp_path, "scan", f"dir:{tmp_path / 'root'}", "--override-default-catalogers", CATALOGUERS)
    theirs = {identity(each["purl"]) for each in found["artifacts"] if each["version"] not in ("", "UNKNOWN")}
    assert len(theirs) > 80
    assert theirs - set(map(identity, listed | provided - {""})) == set()

    (tmp_path / "sbom.cdx.json").write_text(json.dumps(sbom))
    read = syft(peer, tmp_path, "convert", tmp_path / "sbom.cdx.json")
    assert read["distro"]["id"] == "debian"
    top = {identity(each["purl"]) for each in sbom["components"] if each["type"] == "library"}
    assert top <= {identity(each["purl"]) for each in read["artifacts"] if each["purl"]}


def test_the_kernel_the_agent_and_a_model_with_its_card_are_listed(workshop, in_workshop):
    listed = components(envbuild_json("sbom", workshop.example("embeddings")))
    (kernel,) = [each for each in listed if each.get("description") == "The Linux kernel"]
    assert properties(kernel)["package:source"].startswith("linux@")
    assert "envbuild-guest" in [each["name"] for each in listed]
    (model,) = [each for each in listed if "modelCard" in each]
    assert model["evidence"]["occurrences"] == [{"location": "/models/minilm/onnx/model_quantized.onnx"}]
    assert model["purl"].startswith("pkg:huggingface/Xenova/all-MiniLM-L6-v2@")
    assert (properties(model)["model:format"], properties(model)["model:risk"]) == ("onnx", "none")
    assert [each["name"] for each in listed if properties(each).get("package:modified")] == []


def test_the_pickles_that_wheels_ship_are_listed_without_noise(workshop, in_workshop):
    name = workshop.example("data-science")
    models = [properties(each) for each in components(envbuild_json("sbom", name)) if "model:" in each["bom-ref"][:6]]
    assert {model["model:owner"].partition("@")[0] for model in models} >= {"pkg:pypi/numpy", "pkg:pypi/joblib"}
    (check,) = [check for check in envbuild_json("verify", name)["checks"] if check["name"] == "models"]
    assert check["status"] == "pass"
