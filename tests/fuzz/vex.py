"""Fuzz the readers of OpenVEX and CycloneDX VEX, and the matching of what they read.

`./dev fuzz` runs it. To run it alone: python tests/fuzz/vex.py -max_total_time=180
"""

import json
import sys
import tempfile
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["envbuild_attest", "envbuild_core"]):
    from envbuild_attest.policy.vex import cyclonedx, openvex  # noqa: F401 (imported here to be instrumented)
    from envbuild_attest.policy.vex.identity import ImageIdentity
    from envbuild_attest.policy.vex.reading import read_vex
    from envbuild_attest.scan.inventory import Package
    from envbuild_core.errors import EnvbuildError

IMAGE = ImageIdentity("small", "sha256:" + "ab" * 32)
TOOL = Package("pypi", "tool", "2.0", "pkg:pypi/tool@2.0", "/site/tool")
COPY = (Package("maven", "org.a:core", "1.0", "pkg:maven/org.a/core@1.0", "/a.jar", embedded="jar"), TOOL)
TIME = "2026-01-01T00:00:00Z"
PRODUCT = {"@id": "pkg:oci/small", "hashes": {"sha-256": "ab"}, "subcomponents": [{"identifiers": {"purl": TOOL.purl}}]}
STATEMENT = {"vulnerability": {"name": "A", "aliases": ["B"]}, "products": [PRODUCT, TOOL.purl], "status": "fixed"}
AFFECTS = [
    {"ref": "lib", "versions": [{"range": "vers:maven/>=1-rc1|!=1.1|<2", "status": "unaffected"}, {"version": "1"}]},
    {"ref": f"urn:cdx:00000000-0000-4000-8000-000000000000/1#{TOOL.ref}"},
    {"ref": "app"},
]
SEEDS = [
    {"@context": "https://openvex.dev/ns/v0.2.0", "timestamp": TIME, "statements": [STATEMENT]},
    {
        "bomFormat": "CycloneDX",
        "metadata": {"timestamp": TIME, "component": {"bom-ref": "app", "name": "small"}},
        "components": [{"bom-ref": "lib", "purl": COPY[0].purl}],
        "vulnerabilities": [{"id": "A", "analysis": {"state": "resolved"}, "affects": AFFECTS}],
    },
]


def check(data):
    try:
        statements = read_vex(data, Path("fuzzed.json"))
    except EnvbuildError:
        return
    for statement in statements:
        assert str(statement).isprintable()
        json.dumps(statement.to_json())
        assert not (statement.lifts and statement.status in ("affected", "exploitable", "in_triage"))
        for product in statement.products:
            product.covers(COPY, IMAGE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_text(json.dumps(seed))
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
