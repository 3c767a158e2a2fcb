"""`advisories update` fetches only what changed, and takes the whole dump whenever that cannot be relied on."""

import hashlib
import json
import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from support.advisories import dump, flaw
from support.commands import envbuild
from support.hosts import advisory
from support.samples.images import write_tree
from support.servers.mirrors import Mirror
from support.servers.registry import Reply

from envbuild import NetworkError, advisory_status, import_advisories, update_advisories
from envbuild_core import limits

DUMP, LIST = "/PyPI/all.zip", "/PyPI/modified_id.csv"


def dated(number, day, **fields):
    modified = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=day, seconds=number * 10)
    return advisory(f"TEST-{number:030}", modified=f"{modified:%Y-%m-%dT%H:%M:%S}.123456789Z", **fields)


class Osv(Mirror):
    """A mirror with the layout of OSV's downloads, which has entity tags and, if `ranges` is set, ranges."""

    def __init__(self):
        super().__init__()
        self.records, self.ranges, self.sent = {}, True, {}

    def publish(self, *records):
        self.records |= {record["id"]: record for record in records}
        newest_first = sorted(self.records.values(), key=lambda record: record["modified"], reverse=True)
        self.files = {f"/PyPI/{record['id']}.json": json.dumps(record).encode() for record in newest_first}
        self.files[LIST] = "".join(f"{record['modified']},{record['id']}\n" for record in newest_first).encode()
        self.files[DUMP] = dump(*newest_first)

    def answer(self, request):
        reply = super().answer(request)
        reply.headers["ETag"] = tag = f'"{hashlib.sha256(reply.body).hexdigest()}"'
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"] or "")
        if request.headers["If-None-Match"] == tag:
            reply = Reply(304)
        elif span and self.ranges and reply.status == 200:
            start, size = int(span[1]), len(reply.body)
            reply.status, reply.body = 206, reply.body[start : int(span[2]) + 1]
            reply.headers["Content-Range"] = f"bytes {start}-{start + len(reply.body) - 1}/{size}"
        if reply.body:
            self.sent[request.path] = self.sent.get(request.path, 0) + len(reply.body)
        return reply

    def update(self, **options):
        """Update from this mirror. `sent` then has the size of each file that was downloaded."""
        self.sent = {}
        return update_advisories(["PyPI"], **options)


@pytest.fixture
def osv(monkeypatch):
    """A mirror of five records, from which the database has been updated once."""
    with Osv().running() as mirror:
        monkeypatch.setenv("ENVBUILD_MIRROR_OSV", mirror.url)
        mirror.publish(*(dated(number, 0) for number in range(5)))
        assert mirror.update().added == 5
        yield mirror


@pytest.mark.parametrize("ranges", [True, False])
def test_only_changed_records_are_fetched_and_the_result_equals_the_dump(osv, ranges):
    osv.ranges = ranges
    changed = [dated(1, 9, fixed="4"), dated(2, 9, withdrawn="2025-01-09T00:00:00Z"), dated(7, 9), dated(8, -9)]
    osv.publish(*changed)
    result = osv.update()
    assert (result.added, result.updated) == (2, 2)
    assert osv.sent.keys() == {LIST, *(f"/PyPI/{record['id']}.json" for record in changed)}
    assert osv.update().status == result.status
    assert osv.sent.keys() == {LIST}
    whole = osv.update(full=True)
    assert (whole.unchanged, whole.status) == (7, result.status)


def test_only_the_start_of_a_long_list_is_read(osv):
    osv.publish(*(dated(number, 1) for number in range(2000)))
    osv.update(full=True)
    osv.publish(*(dated(number, 2) for number in range(40)))
    assert osv.update().updated == 40
    assert 32 << 10 < osv.sent[LIST] < len(osv.files[LIST])


FAULTS = {
    "no list": lambda osv: osv.files.pop(LIST),
    "an empty list": lambda osv: osv.files.update({LIST: Reply(200)}),
    "an error page": lambda osv: osv.files.update({LIST: b"<html>Sign in</html>"}),
    "oldest first": lambda osv: osv.files.update({LIST: b"\n".join(osv.files[LIST].split()[::-1])}),
    "a stale list": lambda osv: osv.files.update({LIST: osv.files[LIST].split()[-1]}),
    "a path for an id": lambda osv: osv.files.update({LIST: b"2025-02-01T00:00:00Z,../npm/A\n"}),
    "an endless line": lambda osv: osv.files.update({LIST: b"2" * 100_000}),
    "a missing record": lambda osv: osv.files.pop(f"/PyPI/{dated(1, 9)['id']}.json"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_dump_is_taken_when_the_changes_cannot_be_had(osv, fault):
    osv.publish(dated(1, 9))
    FAULTS[fault](osv)
    assert osv.update().updated == 1
    assert DUMP in osv.sent


@pytest.mark.parametrize("limit", ["MAX_ADVISORY_CHANGES", "MAX_ADVISORY_LIST_BYTES"])
def test_the_dump_is_taken_when_the_changes_are_over_a_limit(osv, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    osv.publish(dated(1, 9), dated(2, 9))
    assert osv.update().updated == 2
    assert osv.sent.keys() == {LIST, DUMP}


def test_a_dump_that_has_not_changed_is_not_downloaded(osv):
    del osv.files[LIST]
    assert osv.update().status == advisory_status()
    assert osv.sent == {}


def test_a_record_that_changed_and_kept_its_date_arrives_within_a_month(osv, monkeypatch):
    osv.publish(dated(1, 0, fixed="4"))
    assert osv.update().updated == 0
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert osv.update().updated == 1


def test_a_record_that_the_mirror_served_late_is_asked_for_again(osv):
    path = f"/PyPI/{dated(1, 0)['id']}.json"
    old = osv.files[path]
    osv.publish(dated(1, 8), *(dated(number, 9) for number in range(10, 16)))
    osv.files[path] = old
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("envbuild_attest.advisories.changes._OVERLAP_LINES", 3)
        assert osv.update().updated == 0
        osv.publish()
        assert osv.update().updated == 1


def test_imported_files_do_not_make_an_update_skip_anything(osv, tmp_path):
    import_advisories(write_tree(tmp_path, {"own.zip": dump(dated(99, 50))}) / "own.zip")
    osv.publish(dated(1, 9))
    assert osv.update().updated == 1
    assert DUMP not in osv.sent


def test_a_failed_update_changes_nothing(osv):
    before = advisory_status()
    osv.publish(dated(1, 9))
    with pytest.raises(NetworkError, match="advisories for Maven"):
        update_advisories(["PyPI", "maven"])
    assert advisory_status() == before
    assert osv.update().updated == 1


def test_a_folder_is_a_mirror_and_may_lack_the_embedded_ecosystems(tmp_path):
    names = {"Debian": "Debian:13", "PyPI": "PyPI", "npm": "npm", "Go": "Go", "crates.io": "crates.io"}
    write_tree(tmp_path, {f"{folder}/all.zip": dump(flaw(folder, name, "a", "1")) for folder, name in names.items()})
    mirror = {"ENVBUILD_MIRROR_OSV": tmp_path.as_uri()}
    assert "cannot download the advisories for Maven" in envbuild("advisories", "update", env=mirror).stderr
    assert {each.ecosystem for each in advisory_status().ecosystems} == set(names.values())

    new = flaw("RUSTSEC-1", "crates.io", "b", "1", modified="2025-01-01T00:00:00Z")
    files = {"modified_id.csv": "\ufeff2025-01-01T00:00:00Z,RUSTSEC-1\r\n", "RUSTSEC-1.json": json.dumps(new)}
    write_tree(tmp_path / "crates.io", files)
    assert "records: 1 added\n" in envbuild("advisories", "update", "--ecosystem", "crates", env=mirror).stdout
