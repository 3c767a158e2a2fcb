"""Which findings refuse an image, and how briefly the rest are reported."""

import json
from datetime import UTC, datetime

import pytest
from support.advisories import deb, debian_cve, dsa, flaw, judge, load, package
from support.commands import envbuild, envbuild_json
from support.hosts import HIGH, advisory

from envbuild import verify
from envbuild_attest.admission import refused_packages
from envbuild_attest.admission.judge.contents import check_policy
from envbuild_attest.policy import load_policy
from envbuild_attest.scan.inventory import Inventory, System

TODAY = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
IDNA = package("pypi", "idna", "3.6")
TOOL = package("pypi", "tool", "2.0")
STDLIB = package("golang", "stdlib", "1.22.1", TOOL, "go-program")
PERL = [deb("perl"), deb("perl-base", source="perl")]
KERNEL = [deb("linux-image-6.12.1-cloud-amd64", "6.12.1-1", "linux"), deb("linux-libc-dev", "6.12.2-1", "linux")]


def ignoring(**fields):
    entry = ", ".join(f"{key} = {json.dumps(value)}" for key, value in fields.items())
    return f'ignore = [{{ {entry}, reason = "unused" }}]\n'


def test_real_kernel_flaws_are_one_line_of_warning_unless_the_policy_denies_them(host, shared_data):
    headers = "Package: linux-libc-dev\nStatus: install ok installed\nSource: linux\nVersion: 6.12.57-1\n"
    image = host.signed({"var/lib/dpkg/status": headers})
    host.import_advisories(advisory(name="unrelated"))
    envbuild("advisories", "import", shared_data / "osv/kernel-criticals.zip")
    assert verify(image).admitted
    assert verify(image).warnings == (
        "the policy tolerates 26 known vulnerabilities (26 critical) in linux 6.12.57-1 (linux-libc-dev), "
        "fixed in 6.12.999-1",
    )
    host.policy('[advisories]\nkernel = "deny"')
    document = envbuild_json("verify", image, status=3)
    (reason,) = document["reasons"]
    assert reason["message"].endswith("and 21 more, fixed in 6.12.999-1; run `envbuild lock --fix`")
    assert [each["outcome"] for each in document["advisories"]["findings"]] == ["refused"] * 26
    assert len(json.loads(envbuild("log", "--json").stdout.splitlines()[-1])["vulnerabilities"]) == 26


@pytest.mark.parametrize(
    ("rules", "status"),
    [
        ("", "warn"),
        (ignoring(id="OTHER"), "warn"),
        ('kernel = "deny"', "fail"),
        ('deny = "critical"', "fail"),
        ('unrated = "warn"', "fail"),
        ('deny = "high"\nkernel = "warn"', "warn"),
    ],
)
def test_the_kernel_and_its_headers_are_one_line(home, rules, status):
    load(home, debian_cve(1, "linux", "6.12.9-1"), debian_cve(2, "linux", "6.12.10-1"))
    check = judge(home, KERNEL, rules).check
    (line,) = [*check.warnings, *(reason.message for reason in check.reasons)]
    assert check.status == status
    assert all(part in line for part in ("2 known vulnerabilities", "linux-libc-dev", "fixed in 6.12.10-1"))


def test_a_package_that_is_only_named_like_the_kernel_is_refused(home):
    load(home, debian_cve(1, "linux-base", "2"), advisory(name="linux"))
    assert judge(home, [deb("linux-base"), package("pypi", "linux", "1")]).outcomes == ["refused", "refused"]


@pytest.mark.parametrize(
    ("urgency", "rules", "outcome"),
    [
        ("unimportant", "", "tolerated"),
        ("unimportant", 'kernel = "deny"', "tolerated"),
        ("unimportant", 'deny = "critical"', "refused"),
        ("unimportant", 'unrated = "warn"', "refused"),
        ("low", "", "refused"),
        ("not yet assigned", "", "refused"),
    ],
)
def test_what_debian_calls_unimportant_refuses_only_under_an_explicit_policy(home, urgency, rules, outcome):
    load(home, debian_cve(1, "perl", "2", urgency=urgency), dsa([1], "perl", "2"))
    assert judge(home, PERL[:1], rules).outcomes == [outcome]


def test_an_urgency_holds_only_for_its_own_release(home):
    record = debian_cve(1, "perl", "2")
    record["affected"] += flaw("", "Debian:12", "perl", "2", urgency="unimportant")["affected"]
    load(home, record)
    assert judge(home, PERL[:1]).outcomes == ["refused"]


def test_a_bulletin_joins_each_of_its_flaws_and_keeps_them_apart(home):
    load(home, debian_cve(1, "perl", "2"), debian_cve(2, "perl", "2", score=HIGH), dsa([1, 2, 3], "perl", "2"))
    findings = [ruling.match.finding for ruling in judge(home, PERL[:1]).rulings]
    assert [(each.id, each.aliases, each.severity) for each in findings] == [
        ("DEBIAN-CVE-2026-1", ("CVE-2026-1", "DSA-1-1"), "critical"),
        ("DEBIAN-CVE-2026-2", ("CVE-2026-2", "DSA-1-1"), "high"),
        ("CVE-2026-3", ("DSA-1-1",), "unrated"),
    ]


@pytest.mark.parametrize(
    ("rules", "outcomes"),
    [
        ("", ["refused", "tolerated"]),
        (ignoring(id="CVE-2026-1"), ["lifted", "tolerated"]),
        (ignoring(id="DSA-1-1"), ["lifted", "lifted"]),
        ('unrated = "deny"', ["refused", "refused"]),
        ('unrated = "deny"\n' + ignoring(id="CVE-2026-2"), ["refused", "lifted"]),
        ('unrated = "deny"\n' + ignoring(id="DSA-1-1"), ["refused", "tolerated"]),
    ],
)
def test_a_bulletin_obeys_ignore_and_weakens_no_explicit_policy(home, rules, outcomes):
    load(home, debian_cve(1, "perl", "2"), debian_cve(2, "perl", "2", score=HIGH), dsa([1, 2], "perl", "2"))
    assert judge(home, PERL[:1], rules).outcomes == outcomes


def test_a_start_warns_once_for_each_package_and_only_of_what_has_a_fix(home):
    unfixed = [debian_cve(number, "perl", None) for number in range(200)]
    load(home, *unfixed, advisory("A", score=HIGH, fixed="3.10"), advisory("B", score=None, fixed="3.9"))
    check, rulings = judge(home, [*PERL, IDNA])
    assert check.warnings == (
        "the policy tolerates 2 known vulnerabilities (1 high, 1 unrated) in idna 3.6, fixed in 3.10",
    )
    assert "200 without a fix" in check.detail
    assert len(rulings) == 402
    only_unfixed = judge(home, PERL).check
    assert (only_unfixed.status, only_unfixed.warnings) == ("warn", ())


def test_every_refusal_ends_with_the_way_out(home):
    load(home, debian_cve(1, "perl", "2"), advisory("MAL-1", fixed=None), flaw("GO-1", "Go", "stdlib", "1.22.5"))
    reasons = judge(home, [*PERL, IDNA, TOOL, STDLIB], 'embedded = "deny"').check.reasons
    assert [reason.message.removesuffix("; run `envbuild lock --fix`") for reason in reasons] == [
        "idna 3.6 is known to be malicious: MAL-1",
        "perl 1.0-1 (perl, perl-base) has DEBIAN-CVE-2026-1 (CVE-2026-1), critical, fixed in 2",
        "tool 2.0 (which embeds stdlib 1.22.1) has GO-1, critical, fixed in stdlib 1.22.5",
    ]
    assert all(reason.message.endswith("`envbuild lock --fix`") for reason in reasons)


@pytest.mark.parametrize(
    ("rules", "outcomes"),
    [
        (ignoring(package="pkg:deb/debian/perl"), ["lifted", "lifted", "refused"]),
        (ignoring(package="pkg:deb/debian/perl-base"), ["lifted", "refused", "refused"]),
        (ignoring(package="pkg:deb/debian/perl@0.9"), ["refused"] * 3),
        (ignoring(package="pkg:pypi/IDNA@3.6.0"), ["refused", "refused", "lifted"]),
        (ignoring(package="pkg:pypi/idna", id="CVE-2026-1"), ["refused"] * 3),
        ('ignore = [{ package = "pkg:pypi/idna", reason = "unused", until = 2024-01-01 }]', ["refused"] * 3),
    ],
)
def test_an_exemption_for_a_package(home, rules, outcomes):
    load(home, debian_cve(1, "perl", "2"), advisory())
    assert judge(home, [*PERL, IDNA], rules).outcomes == outcomes


@pytest.mark.parametrize(
    ("rules", "outcome"),
    [
        (ignoring(package="pkg:pypi/idna"), "refused"),
        (ignoring(id="CVE-1"), "refused"),
        (ignoring(id="HARMLESS-1"), "refused"),
        (ignoring(id="mal-1"), "lifted"),
    ],
)
def test_only_its_own_id_lifts_a_malicious_package(home, rules, outcome):
    load(home, advisory("MAL-1", score=None, aliases=["CVE-1"]), advisory("HARMLESS-1", aliases=["CVE-1"]))
    assert judge(home, [IDNA], rules).outcomes == [outcome]


@pytest.mark.parametrize(
    ("rules", "outcome"),
    [
        ("", "tolerated"),
        ('deny = "low"\nunrated = "deny"', "tolerated"),
        ('embedded = "deny"', "refused"),
        ('embedded = "deny"\n' + ignoring(package="pkg:pypi/tool"), "lifted"),
    ],
)
@pytest.mark.parametrize(
    ("embedded", "record"),
    [
        (STDLIB, flaw("A", "Go", "stdlib", "1.22.5")),
        (package("golang", "a.test/Mod", "v0.9.0", TOOL, "go-program"), flaw("A", "Go", "a.test/Mod", "0.10.0")),
        (package("cargo", "serde_json", "1.0.9", TOOL, "rust-program"), flaw("A", "crates.io", "serde_json", "1.0.10")),
        (package("maven", "org.a:core", "2.0-beta9", TOOL, "jar"), flaw("A", "Maven", "org.a:core", "2.0")),
        (package("pypi", "idna", "3.6", TOOL, "wheel-sbom"), advisory()),
    ],
    ids=["stdlib", "module", "crate", "jar", "wheel-sbom"],
)
def test_an_embedded_package_refuses_only_if_the_policy_says_so(home, embedded, record, rules, outcome):
    load(home, record)
    assert judge(home, [TOOL, embedded], rules).outcomes == [outcome]


def test_a_vendored_copy_and_embedded_malware_refuse_by_default(home):
    load(home, advisory(), flaw("MAL-1", "Go", "stdlib", None))
    copies = [package("pypi", "idna", "3.6", TOOL, "wheel-sbom"), package("pypi", "idna", "3.6", TOOL)]
    assert judge(home, [TOOL, STDLIB, *copies]).outcomes == ["refused", "refused", "tolerated"]


def test_debian_answers_for_its_jars_and_not_for_what_is_linked_into_its_programs(home):
    load(home, flaw("JAR", "Maven", "org.a:core", "9"), flaw("GO", "Go", "stdlib", "9"))
    inside = [
        package("maven", "org.a:core", "1", PERL[0], "jar"),
        package("golang", "stdlib", "1", PERL[0], "go-program"),
    ]
    assert [ruling.match.finding.id for ruling in judge(home, [*PERL, *inside]).rulings] == ["GO"]


@pytest.mark.parametrize(("purl", "denied"), [("stdlib", True), ("stdlib@go1.22.1", True), ("stdlib@1.22.2", False)])
def test_a_denied_package_is_found_inside_another(home, purl, denied):
    home.policy.write_text(f'[packages]\ndeny = ["pkg:golang/{purl}"]')
    check = check_policy(Inventory("", packages=(TOOL,), embedded=(STDLIB,)), load_policy(None, home), [])
    assert [reason.code for reason in check.reasons] == (["denied-package"] if denied else [])


def test_an_embedded_ecosystem_counts_for_max_age_only_if_it_can_refuse(home):
    load(home, advisory(modified=TODAY))
    check = judge(home, [TOOL, STDLIB], 'max_age = "7d"').check
    assert (check.status, "not checked: no advisories for Go" in check.detail) == ("warn", True)
    (reason,) = judge(home, [TOOL, STDLIB], 'max_age = "7d"\nembedded = "deny"').check.reasons
    assert (reason.code, "no advisories for Go" in reason.message) == ("advisories-stale", True)


@pytest.mark.parametrize("system", [System("other", "13", ""), System("debian", "", ""), None])
def test_another_os_release_is_no_escape(home, system):
    load(home, debian_cve(1, "perl", "2", modified=TODAY))
    perl = deb("perl", system=system)
    assert [reason.code for reason in judge(home, [perl], 'max_age = "7d"').check.reasons] == ["advisories-stale"]
    base_files = deb("base-files", "13.8+deb13u1", system=system)
    assert [reason.code for reason in judge(home, [perl, base_files], 'max_age = "7d"').check.reasons] == ["vulnerable"]


def test_packages_can_be_asked_about_without_an_image(home):
    records = [advisory("A"), advisory("B", fixed="3.10"), advisory("C", score=HIGH, fixed="4")]
    load(home, *records, debian_cve(1, "perl", "2"), debian_cve(2, "linux", "7"), flaw("MAL-1", "npm", "@a/b", None))
    purls = ["pkg:pypi/idna@3.6", "pkg:pypi/idna@3.10", "pkg:npm/%40a/b@1.0.0", PERL[1].purl, KERNEL[0].purl]

    def ask():
        return {each.purl: each.fixed for each in refused_packages(purls, load_policy(None, home), home)}

    assert ask() == {purls[0]: "3.10", purls[2]: None, purls[3]: "2"}
    home.policy.write_text('[advisories]\nkernel = "deny"\n' + ignoring(id="B"))
    assert ask() == {purls[0]: "3.7", purls[2]: None, purls[3]: "2", purls[4]: "7"}
