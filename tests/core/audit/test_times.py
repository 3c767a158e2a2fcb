"""Searching a large audit log by time."""

import json
from datetime import UTC, datetime, timedelta

from envbuild._host.history import search
from envbuild_core.audit.log import AuditLog
from envbuild_core.parsing.units import timestamp

START = datetime(2027, 1, 1, tzinfo=UTC)


def test_a_search_by_time_reads_little_and_misses_nothing_in_logs_that_were_joined(home):
    minutes = [*range(20_000), *range(5_000, 20_000), *range(10_000)]
    lines = (
        json.dumps({"format": 1, "time": timestamp(START + timedelta(minutes=minute)), "n": n, "pad": "x" * 200})
        for n, minute in enumerate(minutes)
    )
    home.audit_log.write_text("\n".join(lines) + "\n")
    log = AuditLog(home.audit_log)
    for first, last in ((19_880, None), (7_000, 7_100), (None, 50)):
        since, until = (None if minute is None else START + timedelta(minutes=minute) for minute in (first, last))
        expected = [n for n, minute in enumerate(minutes) if (first or 0) <= minute < (last or 10**6)]
        assert [record["n"] for record in search(log, home, since=since, until=until)] == expected
        assert len(list(log.read(since, until))) < len(minutes) / 10
