"""Fuzz the readers of what an advisory mirror serves: a record, a list of changes, and each ecosystem's versions.

`./dev fuzz` runs it. To run it alone: python tests/fuzz/advisories.py -max_total_time=180
"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["envbuild_attest", "envbuild_core"]):
    from envbuild_attest.advisories.changes import missing_changes, read_changes
    from envbuild_attest.advisories.osv import parse_advisory
    from envbuild_attest.advisories.versions import ECOSYSTEMS, literal_key, version_key
    from envbuild_core.errors import EnvbuildError

AFFECTED = [
    {
        "package": {"ecosystem": ecosystem, "name": "a"},
        "ranges": [{"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": "1.2.0-rc1"}]}],
        "ecosystem_specific": {"urgency": "low**"},
    }
    for ecosystem in ("Debian:13", "Go", "Maven")
]
RECORD = {"id": "A", "modified": "2026-01-01T00:00:00Z", "upstream": ["CVE-1", "DEBIAN-CVE-1"], "affected": AFFECTED}
SEEDS = [json.dumps(RECORD), "2026-01-02T00:00:00.5Z,A-2\r\n2026-01-01T00:00:00Z,A-1\n", "1.0.0.Final-a1", "go1.21rc2"]


def check(data):
    with suppress(EnvbuildError):
        advisory = parse_advisory(data)
        assert all(name.split() == [name] for name in (*advisory.aliases, *advisory.announces))
    with suppress(EnvbuildError):
        changes = missing_changes(read_changes([data[:7], data[7:]]), 0, lambda _: None)
        assert not any("/" in change.id or change.id.startswith(".") for change in changes)
    for ecosystem in ECOSYSTEMS:
        key = version_key(ecosystem, data.decode(errors="replace"))
        assert key is None or b"" < key < literal_key("")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_text(seed)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
