"""The database opens as a release left it, and what a start reads from it does not grow with it."""

import shutil
import sqlite3
from contextlib import closing

from support.advisories import deb, debian_cve, dsa, flaw, judge, load, package
from support.commands import ROOT

from envbuild_attest.advisories import storage

RECORDS = [debian_cve(1, "perl", "2", urgency="unimportant"), dsa([1], "perl", "2")]


def change(home, script):
    with closing(sqlite3.connect(storage.database_path(home))) as connection:
        connection.executescript(script)


def test_a_released_database_is_read_as_it_is_and_takes_new_records(home):
    released = ROOT / "tests/formats/1/home/advisories"
    shutil.copytree(released, storage.database_path(home).parent)
    packages = [package("pypi", "idna", "3.6"), deb("perl")]
    (before,) = judge(home, packages).rulings
    assert storage.positions(home) == {}
    assert storage.database_path(home).read_bytes() == (released / "osv.sqlite").read_bytes()

    load(home, *RECORDS)
    added, kept = judge(home, packages).rulings
    assert (kept, added.match.finding.urgency) == (before, "unimportant")


def test_records_that_a_release_stored_are_completed_when_they_are_imported_again(home):
    digest = load(home, *RECORDS).status.digest
    change(home, "DROP TABLE details; DROP TABLE urgencies; DROP TABLE positions")
    assert judge(home, [deb("perl")]).outcomes == ["refused", "tolerated"]
    again = load(home, *RECORDS)
    assert (again.unchanged, again.status.digest) == (2, digest)
    assert judge(home, [deb("perl")]).outcomes == ["tolerated"]


def test_an_urgency_does_not_outlive_a_record_that_an_earlier_release_replaced(home):
    load(home, RECORDS[0])
    change(home, "UPDATE advisories SET hash = x'00'")
    assert judge(home, [deb("perl")]).outcomes == ["refused"]


def test_the_work_of_a_start_does_not_grow_with_the_database(home, monkeypatch):
    """The work is counted in the steps of SQLite's virtual machine."""
    connect, steps = sqlite3.connect, []

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    def work_with(size):
        long_fixed = [debian_cve(number, "linux", f"5.{number}-1") for number in range(1, size)]
        others = [flaw(f"OTHER-{number}", "Debian:13", f"other-{number}", None) for number in range(size)]
        load(home, debian_cve(0, "linux", "7"), *long_fixed, *others)
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            assert judge(home, [deb("linux-libc-dev", "6.12.1-1", "linux")]).outcomes == ["tolerated"]
        return len(steps)

    assert 0 < work_with(5) == work_with(500)
