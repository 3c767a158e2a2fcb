"""VEX statements lift findings by their formats' own rules, and a mistake in a VEX file is an error."""

import json
import uuid
from dataclasses import replace
from urllib.parse import quote

import pytest
from support.advisories import IMAGE, deb, debian_cve, dsa, flaw, judge, load, package
from support.commands import envbuild, envbuild_json
from support.hosts import advisory

from envbuild import InputError, verify
from envbuild_attest.policy.vex.products import VersionConstraints
from envbuild_core import limits
from envbuild_core.digests import digest_bytes

IDNA = package("pypi", "idna", "3.6")
TOOL = package("pypi", "tool", "2.0")
OTHER_DIGEST = "sha256:" + "cd" * 32
SERIAL = uuid.uuid5(uuid.NAMESPACE_URL, f"envbuild:{'ab' * 32}")


def statement(product=IDNA.purl, status="not_affected", name="CVE-1", **fields):
    products = [{"@id": product} if isinstance(product, str) else product]
    base = {"vulnerability": {"name": name}, "products": products, "status": status}
    return base | {"justification": "vulnerable_code_not_in_execute_path"} | fields


def openvex(*statements, timestamp="2026-01-02T00:00:00Z"):
    return {
        "@context": "https://openvex.dev/ns/v0.2.0",
        "author": "Team",
        "timestamp": timestamp,
        "statements": statements,
    }


def analysis(state="not_affected", ref="lib", versions=(), **fields):
    return {"id": "CVE-1", "analysis": {"state": state, **fields}, "affects": [{"ref": ref, "versions": versions}]}


def cyclonedx(*vulnerabilities, root=None):
    library = {"bom-ref": "lib", "type": "library", "name": "idna", "purl": IDNA.purl}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "metadata": {"component": {"bom-ref": "app", "type": "application", "name": "elsewhere"} | (root or {})},
        "components": [{"bom-ref": "outer", "type": "library", "name": "outer", "components": [library]}],
        "vulnerabilities": vulnerabilities,
    }


@pytest.fixture
def outcomes(home):
    """A function that judges packages under some VEX documents. By default idna has the critical flaw CVE-1."""
    load(home, advisory(aliases=["CVE-1"]))

    def outcomes(*documents, packages=(IDNA,), rules=""):
        names = [f"{number}.json" for number in range(len(documents))]
        for name, document in zip(names, documents, strict=True):
            data = document if isinstance(document, bytes) else json.dumps(document).encode()
            home.policy.with_name(name).write_bytes(data)
        return judge(home, packages, f"vex = {json.dumps(names)}\n{rules}").outcomes

    return outcomes


def in_image(image, *purls):
    return {"@id": image, "subcomponents": [{"@id": purl} for purl in purls]}


@pytest.mark.parametrize(
    ("entry", "lifted"),
    [
        (statement(), True),
        (statement(status="fixed"), True),
        (statement(status="affected"), False),
        (statement(status="under_investigation"), False),
        (statement(name="test-1"), True),
        (statement(name="CVE-2"), False),
        (statement(vulnerability={"name": "GHSA-1", "aliases": ["CVE-1"]}), True),
        (statement(vulnerability="CVE-1", products=[IDNA.purl]), True),
        (statement("pkg:pypi/IDNA"), True),
        (statement("pkg:pypi/idna@3.5"), False),
        (statement("pkg:pypi/idna?arch=arm64"), False),
        (statement("pkg:npm/idna"), False),
        (statement({"identifiers": {"purl": IDNA.purl}}), True),
        (statement({"identifiers": {"cpe23": "cpe:2.3:a:kjd:idna:3.6:*:*:*:*:*:*:*"}}), False),
        (statement("pkg:oci/small"), True),
        (statement("pkg:oci/other"), False),
        (statement("pkg:oci/small?repository_url=registry.example.com/small"), False),
        (statement(f"pkg:oci/copy@{quote(IMAGE.digest)}?repository_url=registry.example.com/copy"), True),
        (statement(f"pkg:oci/small@{OTHER_DIGEST}"), False),
        (statement({"hashes": {"sha-256": IMAGE.digest[7:]}}), True),
        (statement({"@id": "pkg:oci/small", "hashes": {"sha-256": OTHER_DIGEST[7:]}}), False),
        (statement(in_image("pkg:oci/small", IDNA.purl)), True),
        (statement(in_image("pkg:oci/small", TOOL.purl)), False),
        (statement(in_image("pkg:oci/other", IDNA.purl)), False),
        (statement(products=["pkg:oci/small"], subcomponents=[TOOL.purl]), False),
    ],
)
def test_what_an_openvex_statement_is_about(outcomes, entry, lifted):
    assert outcomes(openvex(entry)) == ["lifted" if lifted else "refused"]


EARLIER, LATER = "2026-01-01T23:00:00.123456789Z", "2026-01-01T19:00:00-06:00"
AFFECTED = statement(status="affected")


@pytest.mark.parametrize(
    ("documents", "outcome"),
    [
        ([openvex(statement(), AFFECTED)], "refused"),
        ([openvex(AFFECTED, statement())], "lifted"),
        ([openvex(statement(), AFFECTED | {"timestamp": EARLIER})], "lifted"),
        ([openvex(AFFECTED | {"timestamp": LATER}, statement())], "refused"),
        ([openvex(statement(), statement("pkg:pypi/idna@3.5", "affected"))], "lifted"),
        ([openvex(statement(), statement("pkg:oci/small", "affected", "TEST-1"))], "refused"),
        ([openvex(statement(), timestamp=LATER), openvex(AFFECTED)], "lifted"),
        ([openvex(AFFECTED), openvex(AFFECTED, statement())], "refused"),
        ([openvex(statement()), cyclonedx(analysis("exploitable", lastUpdated=LATER))], "refused"),
        ([cyclonedx(analysis("in_triage"), analysis())], "refused"),
        ([cyclonedx(analysis(lastUpdated=LATER), analysis("in_triage", firstIssued=EARLIER))], "lifted"),
    ],
)
def test_the_latest_statement_wins(outcomes, documents, outcome):
    assert outcomes(*documents) == [outcome]


@pytest.mark.parametrize(
    ("document", "lifted"),
    [
        *((cyclonedx(analysis(state)), True) for state in ("resolved", "resolved_with_pedigree", "false_positive")),
        *((cyclonedx(analysis(state)), False) for state in ("exploitable", "in_triage", None)),
        (cyclonedx(analysis() | {"id": "GHSA-1", "references": [{"id": "CVE-1"}]}), True),
        (cyclonedx(analysis(ref="outer")), False),
        (cyclonedx(analysis(ref="pkg:pypi/idna")), True),
        (cyclonedx(analysis(ref="app")), False),
        (cyclonedx(analysis(ref="app"), root={"name": "small"}), True),
        (cyclonedx(analysis(ref="app"), root={"name": "small", "version": OTHER_DIGEST}), False),
        (cyclonedx(analysis(ref=f"urn:cdx:{SERIAL}/1#{IDNA.ref}")), True),
        (cyclonedx(analysis(ref=f"urn:cdx:{SERIAL}/1#{quote(IDNA.ref)}")), True),
        (cyclonedx(analysis(ref=f"urn:cdx:{SERIAL}/1#{IDNA.ref.replace('#', '%23')}")), True),
        (cyclonedx(analysis(ref=f"urn:cdx:{SERIAL}/1#root")), True),
        (cyclonedx(analysis(ref=f"urn:cdx:{SERIAL}/1#{IDNA.purl}#elsewhere")), False),
        (cyclonedx(analysis(ref=f"urn:cdx:{SERIAL}/1#lib")), False),
        (cyclonedx(analysis(ref=f"urn:cdx:{uuid.UUID(int=1)}/1#{IDNA.ref}")), False),
        (cyclonedx(analysis(versions=[{"version": "3.6.0"}])), True),
        (cyclonedx(analysis(versions=[{"version": "3.5"}])), False),
        (cyclonedx(analysis(versions=[{"range": "vers:pypi/>=3.0|<3.10", "status": "affected"}])), True),
        (cyclonedx(analysis("resolved", versions=[{"version": "3.6", "status": "affected"}])), False),
        (cyclonedx(analysis("exploitable", versions=[{"version": "3.6", "status": "unaffected"}])), True),
    ],
)
def test_what_a_cyclonedx_analysis_is_about(outcomes, document, lifted):
    assert outcomes(document) == ["lifted" if lifted else "refused"]


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("*", "1 2 3 4 10"),
        ("2|10", "2 10"),
        ("!=2", "1 3 4 10"),
        ("<=2", "1 2"),
        (">2|<10", "3 4"),
        (">=4 | <2 | !=10", "1 4"),
        (">=1|<2|>=3|<=4", "1 3 4"),
        (">=no.such.version", ""),
    ],
)
def test_ranges_of_versions(text, held):
    versions = VersionConstraints.parse(f"vers:pypi/{text}")
    assert [each for each in ("1", "2", "3", "4", "10") if versions.holds(each, "pypi")] == held.split()


def test_a_statement_about_a_package_does_not_lift_a_copy_outside_it(outcomes, home):
    vendored = package("pypi", "idna", "3.6", TOOL)
    document = openvex(statement(in_image(TOOL.purl, "pkg:pypi/idna")))
    assert outcomes(document, packages=[TOOL, vendored]) == ["lifted"]
    assert outcomes(document, packages=[TOOL, vendored, IDNA]) == ["refused"]

    load(home, flaw("GO-1", "Go", "a.test/x/net", "0.2.0", aliases=["CVE-1"]))
    other = package("pypi", "other", "1")
    modules = [package("golang", "a.test/x/net", "v0.1.0", holder, "go-program") for holder in (TOOL, other)]
    document = openvex(statement(in_image(TOOL.purl, "pkg:golang/a.test%2Fx%2Fnet@v0.1.0")))
    assert outcomes(document, packages=[TOOL, other, *modules], rules='embedded = "deny"') == ["lifted", "refused"]


def test_a_statement_about_a_jar_covers_the_jars_inside_it(outcomes, home):
    load(home, flaw("JAR-1", "Maven", "org.a:log", "2", aliases=["CVE-1"]))
    app = package("maven", "org.a:app", "1", TOOL, "jar")
    inner = replace(package("maven", "org.a:log", "1", TOOL, "jar"), location=app.location, member="a.jar!/log.jar")
    for holder, outcome in ((app.purl, "lifted"), ("pkg:maven/org.a/other", "tolerated")):
        assert outcomes(openvex(statement(in_image(holder, inner.purl))), packages=[TOOL, app, inner]) == [outcome]


def test_a_bulletin_among_the_aliases_does_not_lift_its_other_flaws(outcomes, home):
    load(home, debian_cve(1, "perl", "2"), debian_cve(2, "perl", "2"), dsa([1, 2], "perl", "2"))
    entry = statement("pkg:deb/debian/perl?arch=amd64", vulnerability={"name": "CVE-2026-1", "aliases": ["DSA-1-1"]})
    assert outcomes(openvex(entry), packages=[deb("perl")]) == ["lifted", "refused"]


def test_no_statement_lifts_a_malicious_package(outcomes, home):
    load(home, advisory("MAL-1", aliases=["CVE-1"]))
    assert outcomes(openvex(statement(name="MAL-1")), cyclonedx(analysis())) == ["refused"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(outcomes, encoding):
    text = json.dumps(openvex(statement()), indent=2).replace("\n", "\r\n")
    assert outcomes(text.encode(encoding)) == ["lifted"]


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (b"<bom/>", "a CycloneDX document in JSON"),
        (b'{"status": "fixed", "status": "affected"}', "a key is repeated"),
        (b"[" * 100_000, "not valid JSON"),
        ({"document": {"category": "csaf_vex"}}, "has neither"),
        (openvex(statement(status="not-affected")), "did you mean `not_affected`?"),
        (openvex(statement(), statement(justification=None)), "`statements[2]` is `not_affected` and does not say why"),
        (openvex(statement(), timestamp=None), "has no time"),
        (openvex(statement(), timestamp="yesterday"), "`timestamp` is not a time"),
        (openvex() | {"statements": None}, "`statements` is required"),
        (openvex(statement(products=[])), "names no product"),
        (openvex(statement("pkg:idna")), "`statements[1].products[1].@id` is not a package URL"),
        (openvex(statement(vulnerability=7)), "`statements[1].vulnerability` must be an object"),
        (cyclonedx(analysis("fixed")), "`vulnerabilities[1].analysis.state` must be one of"),
        (cyclonedx(analysis(ref="absent")), "names no component"),
        (cyclonedx(analysis(versions=[{"range": ">=1"}])), "not a range of versions"),
        (cyclonedx(root={"bom-ref": "lib"}), "is used twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_the_file_and_the_entry(outcomes, document, expected):
    with pytest.raises(InputError, match=r"0\.json") as caught:
        outcomes(document)
    assert expected in str(caught.value)


@pytest.mark.parametrize("limit", ["MAX_VEX_BYTES", "MAX_VEX_STATEMENTS"])
def test_a_file_over_a_limit_is_an_error(outcomes, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match="over the limit of 1 "):
        outcomes(openvex(statement(), statement()))


def test_the_verdict_the_report_and_the_log_name_the_statement(host, tmp_path):
    image, file = host.signed(), host.home.policy.with_name("team.cdx.json")
    host.import_advisories(advisory(aliases=["CVE-1"]))
    sbom = json.loads(envbuild("sbom", image).stdout)
    (ref,) = [each["bom-ref"] for each in sbom["components"] if each["name"] == "idna"]
    link = f"{sbom['serialNumber'].replace('uuid', 'cdx')}/1#{quote(ref)}"
    entry = analysis(ref=link, detail="<b>unused</b>") | {"bom-ref": "review-7"}
    file.write_text(json.dumps(cyclonedx(entry)))
    host.policy('[advisories]\nvex = ["team.cdx.json"]')

    said = envbuild("verify", image, "--html", tmp_path / "report.html").stdout
    assert "TEST-1 in idna 3.6: review-7 in team.cdx.json says not_affected (<b>unused</b>)" in said
    assert "review-7 in team.cdx.json says not_affected (&lt;b&gt;unused" in (tmp_path / "report.html").read_text()
    (finding,) = envbuild_json("verify", image)["advisories"]["findings"]
    assert (finding["outcome"], finding["vex"]["statement"], finding["vex"]["file"]) == (
        "lifted",
        "review-7",
        str(file),
    )
    assert verify(image).to_audit()["policy_files"][str(file)] == digest_bytes(file.read_bytes())
