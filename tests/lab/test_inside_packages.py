"""An image with real Go and Rust programs, jars and wheels with their own SBOMs, as other tools see it."""

import json
import subprocess
from urllib.parse import unquote

from support.commands import envbuild, envbuild_json
from support.peers import offline_environment
from support.samples.images import write_tree
from support.samples.packages import wheel
from support.samples.pickles import zipped
from support.sbom import components, properties, schema_errors
from support.servers.mirrors import PythonIndex

SPEC = """
name = "inside-lab"
[debian]
packages = ["libcommons-lang3-java", "age"]
[python]
packages = ["rpds-py", "jpype1", "uv", "pillow"]
[conda]
packages = ["actionlint"]
"""
CATALOGUERS = (
    "dpkg-db-cataloger,python-installed-package-cataloger,conda-meta-cataloger,go-module-binary-cataloger,"
    "cargo-auditable-binary-cataloger,java-archive-cataloger"
)


def run_offline(folder, *command, status=0):
    settings = {"SYFT_CHECK_FOR_APP_UPDATE": "false", "SYFT_FILE_METADATA_SELECTION": "none"}
    # syft would otherwise guess a version for a Go program that states none.
    guesses = ("LD_FLAGS", "BUILD_SETTINGS", "CONTENTS")
    settings |= {f"SYFT_GOLANG_MAIN_MODULE_VERSION_FROM_{source}": "false" for source in guesses}
    settings |= {"SYFT_GOLANG_USE_PACKAGES_LIB": "false", "OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY": str(folder)}
    with offline_environment(folder) as offline:
        result = subprocess.run(command, cwd=folder, env=offline | settings, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def identity(name, version):
    """Return what both tools should agree on. syft names a jar without its group, and guesses the group in its purl."""
    version = version.removeprefix("go") if name == "stdlib" else version
    return name.rpartition(":")[2].lower().replace("_", "-"), "" if version in ("UNKNOWN", "(devel)") else version


def advisory(ecosystem, name):
    affected = {"package": {"ecosystem": ecosystem, "name": name}}
    affected["ranges"] = [{"type": "SEMVER" if ecosystem == "Go" else "ECOSYSTEM", "events": [{"introduced": "0"}]}]
    return json.dumps({"id": f"TEST-{ecosystem}", "modified": "2025-01-01T00:00:00Z", "affected": [affected]})


def test_syft_finds_nothing_that_the_sbom_lacks_and_other_scanners_read_it(in_workshop, peer, tmp_path):
    project = write_tree(tmp_path / "project", {"envbuild.toml": SPEC})
    envbuild("lock", cwd=project)
    assert "different files" not in envbuild("sign", "--out", tmp_path / "out", cwd=project).stderr
    verdict = envbuild_json("verify", cwd=project)
    assert [check["status"] for check in verdict["checks"] if check["name"] == "sbom"] == ["pass"]
    document = tmp_path / "out/sbom.cdx.json"
    sbom = json.loads(document.read_text())
    assert schema_errors(sbom) == []
    listed = components(sbom)
    assert [each["name"] for each in listed if "file:not-examined" in properties(each)] == []
    held = {
        (top["name"], properties(each).get("package:embedded"), each["name"])
        for top in sbom["components"]
        for each in components(top)
    }
    assert held >= {
        ("age", "go-program", "stdlib"),
        ("actionlint", "go-program", "github.com/mattn/go-isatty"),
        ("uv", "rust-program", "tokio"),
        ("libcommons-lang3-java", "jar", "org.apache.commons:commons-lang3"),
        ("rpds-py", "wheel-sbom", "pyo3"),
    }

    root = tmp_path / "root"
    subprocess.run([peer("fsck.erofs"), f"--extract={root}", tmp_path / "out/rootfs.erofs"], check=True)
    options = ("--override-default-catalogers", CATALOGUERS, "-qo", "syft-json")
    theirs = run_offline(tmp_path, peer("syft"), "scan", f"dir:{root}", *options)["artifacts"]
    assert {each["type"] for each in theirs} == {"deb", "python", "conda", "go-module", "rust-crate", "java-archive"}
    ours = {identity(each["name"], each.get("version", "")) for each in listed if "purl" in each}
    # syft takes the dots in a jar's name, as in org.jpype.jar, to set off a group.
    jars = [each for each in listed if properties(each).get("package:embedded") == "jar"]
    ours |= {identity(each["name"].replace(".", ":"), each.get("version", "")) for each in jars}
    for purl in (purl for each in listed for purl in properties(each).get("package:provides", "").split(",") if purl):
        ours.add(identity(*unquote(purl).partition("/")[2].rsplit("@", 1)))
    assert {identity(each["name"], each["version"]) for each in theirs} - ours == set()

    embedded = [each for each in listed if "package:embedded" in properties(each)]
    read = run_offline(tmp_path, peer("syft"), "convert", document, "-qo", "syft-json")["artifacts"]
    assert {each["purl"] for each in embedded} <= {each["purl"] for each in read}

    flawed = {"Go": "github.com/mattn/go-isatty", "crates.io": "pyo3", "Maven": "org.apache.commons:commons-lang3"}
    dumps = {ecosystem: zipped({"a.json": advisory(ecosystem, name)}) for ecosystem, name in flawed.items()}
    dumps |= dict.fromkeys(("Debian", "PyPI"), zipped({}))
    write_tree(tmp_path, {f"osv-scanner/{ecosystem}/all.zip": dump for ecosystem, dump in dumps.items()})
    command = (peer("osv-scanner"), "scan", "source", "--offline", "--format=json", "-L", document)
    results = run_offline(tmp_path, *command, status=1)["results"]
    found = [each["package"] for source in results for each in source["packages"]]
    assert {package["ecosystem"]: package["name"] for package in found} == flawed


def test_a_build_warns_each_time_that_two_wheels_overwrite_each_other(in_workshop, tmp_path):
    spec = 'name = "overlap-lab"\n[python]\npackages = ["eye", "eye-plain"]\n'
    project = write_tree(tmp_path / "project", {"envbuild.toml": spec})
    with PythonIndex().running() as index:
        index.wheel("pip", "25.0")
        for name in ("eye", "eye-plain"):
            index.add(*wheel(name, "1.0", files={"sight/__init__.py": f"KIND = {name!r}\n"}))
        options = {"cwd": project, "env": {"ENVBUILD_MIRROR_PYTHON": index.url}}
        envbuild("lock", **options)
        for command in ("build", "sign"):
            said = " ".join(envbuild(command, **options).stderr.split())
            assert said.count("eye-plain 1.0 and eye 1.0 install different files at") == 1
    (flagged,) = [each for each in components(envbuild_json("sbom", cwd=project)) if "file:overlap" in properties(each)]
    assert flagged["name"].endswith("/sight/__init__.py")
