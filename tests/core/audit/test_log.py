"""Appending to the audit log and reading it back."""

from concurrent.futures import ProcessPoolExecutor

import pytest

from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import UnsupportedFormatError


def test_a_record_cut_short_does_not_take_the_next_one_with_it(home):
    home.audit_log.write_text('{"format": 1, "event": "cut sh')
    AuditLog(home.audit_log).record("whole")
    assert [record["event"] for record in AuditLog(home.audit_log).read()] == ["whole"]


def test_processes_do_not_mix_their_records(home):
    log = AuditLog(home.audit_log)
    with ProcessPoolExecutor(4) as processes:
        list(processes.map(log.record, [f"{n}" * 20_000 for n in range(100)]))
    assert {record["event"] for record in log.read()} == {f"{n}" * 20_000 for n in range(100)}


def test_a_newer_log_is_refused_by_name(home):
    home.audit_log.write_text('{"format": 2}\n')
    with pytest.raises(UnsupportedFormatError, match=r"line 1 of .* has format version 2"):
        list(AuditLog(home.audit_log).read())
