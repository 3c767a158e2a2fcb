"""Giving a home advisories about packages that a test has made up."""

import json

from envbuild_attest.advisories.importer import import_dumps
from support.hosts import advisory
from support.samples.pickles import zipped


def flaw(ecosystem, name, fixed, introduced="0", id_=None):
    """Return the record of a critical flaw. Without `fixed`, only an id that starts with `MAL-` makes it refuse."""
    events = [{"introduced": introduced}, *([{"fixed": fixed}] if fixed else [])]
    affected = {"package": {"ecosystem": ecosystem, "name": name}, "ranges": [{"type": "ECOSYSTEM", "events": events}]}
    return advisory(id_ or f"TEST-{name}-{fixed}", affected=[affected])


def import_flaws(home, *records):
    """Import records into a home's advisory database."""
    dump = home.data / "flaws.zip"
    dump.write_bytes(zipped({f"{number}.json": json.dumps(record) for number, record in enumerate(records)}))
    import_dumps({dump.name: dump}, home)
