"""Saving while the sandbox runs. The guest's real scripts run here on a host folder."""

import itertools
import mmap
import os

import pytest
from support.commands import envbuild, envbuild_json
from support.faults import run_with_fault
from support.guests import eventually
from support.workspaces import repository, snapshot, write

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.maintenance import disk_usage
from envbuild_runtime.workspace.changes import garbage, saved
from envbuild_runtime.workspace.live import background_saver

FILES = {"a": "1\n", "d/b": "2\n", ".gitignore": "out/\n"}


@pytest.fixture
def running(enter, host, monkeypatch):
    """A session on a repository that is being saved in the background."""
    monkeypatch.setattr(background_saver, "_DEBOUNCE_SECONDS", 0.02)
    session = enter(repository(host, FILES))
    session.workspace.start_saving()
    yield session
    session.workspace.close(discard=True)


def summaries(home):
    return [changes.summary for changes in saved.every(home)]


def becomes(home, *expected):
    """Wait until the saves in `home` have the `expected` summaries."""
    eventually(lambda: summaries(home) == list(expected))


def test_edits_new_folders_moves_and_commits_are_saved_unasked(running, host, home):
    running.sh("echo 2 >a")
    becomes(home, "1 modified")
    running.sh("mkdir -p x/y/z; echo 3 >x/y/z/c; mv d e; git commit -qam Second")
    becomes(home, "2 added, 1 modified, 1 deleted, 1 commit")
    running.sh("mv x/y e/y; echo 4 >>e/y/z/c; git commit -qm Third --allow-empty")
    becomes(home, "2 added, 1 modified, 1 deleted, 2 commits")
    running.workspace.save()
    (changes,) = saved.every(home)
    assert (changes.state, garbage.collect(home)) == ("running", [])
    changes.apply()
    assert snapshot(host, skip=[".git"]) == snapshot(running.machine.root, skip=[".git"])


def test_a_change_that_is_undone_leaves_no_save(running, home):
    running.sh("echo 2 >a")
    becomes(home, "1 modified")
    running.sh("echo 1 >a")
    becomes(home)


def test_only_what_changed_is_sent_and_an_ignored_folder_is_not_watched(running, home):
    # The file arrives whole, so that the background saver cannot be fetching a part of it when the count starts.
    running.sh("head -c 5M /dev/urandom >../big; mv ../big big; mkdir out")
    running.workspace.save()
    guest, monitor = running.workspace._tracker.guest, running.workspace._tracker.monitor
    allowance = guest.allowance
    running.sh("echo 22 >a; git status; cd out; seq 100 | xargs touch")
    running.workspace.save()
    assert allowance - guest.allowance in (3, 6)  # The background saver may fetch the file too.
    running.collect()
    running.collect()
    assert allowance - guest.allowance < 10
    assert "out" not in monitor._listing.watched


def test_a_file_that_is_rewritten_again_and_again_spends_neither_allowance_nor_disk(running, home, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RETURNED_BYTES", 100 << 20)
    for _ in range(12):
        running.sh("head -c 20M /dev/urandom >out.tmp; mv out.tmp big")
        assert running.workspace.save().refused == ()
    assert disk_usage(home.data / "changes") < 130 << 20
    assert summaries(home) == ["1 added"]


def test_writes_through_a_memory_map_are_not_missed(running, host):
    with (running.machine.root / "mapped").open("w+b") as file:
        file.truncate(4)
        with mmap.mmap(file.fileno(), 4) as memory:
            memory[:] = b"half"
            running.workspace.save()
            memory[:] = b"done"
    running.collect().apply()
    assert (host / "mapped").read_bytes() == b"done"


def test_a_watcher_that_dies_is_replaced_and_nothing_is_missed(running, home):
    running.machine.kill_all()
    running.sh("rm -r d; mkdir n; echo 2 >n/c")
    becomes(home, "1 added, 1 deleted")
    running.sh("echo 2 >a")
    becomes(home, "1 added, 1 modified, 1 deleted")


def test_what_stays_behind_is_named_while_the_sandbox_runs(running, said):
    running.sh("mv d out")
    eventually(lambda: "Stays in the sandbox (the host's git ignores it): out; --keep" in said.text)


def test_an_id_names_one_save_and_its_start_names_the_latest(running, host, home):
    running.sh("echo reviewed >a")
    running.workspace.save()
    (first,) = saved.every(home)
    running.sh("echo unreviewed >a")
    running.workspace.save()
    for attempt in (first.apply, lambda: saved.find(first.id, home)):
        with pytest.raises(InputError, match="saved again since"):
            attempt()
    assert "+reviewed" in first.patch
    assert "+unreviewed" in saved.find(first.id[:8], home).patch
    assert (host / "a").read_text() == "1\n"


def test_saves_build_on_what_another_process_applied(running, host, home):
    running.sh("echo 2 >a")
    running.workspace.save()
    envbuild("apply", running.workspace.saved.id[:8])
    running.sh("echo 3 >a")
    running.workspace.close()
    assert "-2\n+3\n" in running.workspace.saved.patch
    assert [(each["state"], each["pending"]) for each in envbuild_json("changes")] == [("complete", True)]


def test_closing_saves_nothing_that_was_applied_or_bundled(running, home, tmp_path):
    changes = running.collect("echo 2 >a; git commit -qam Second; touch .envrc")
    changes.apply()
    changes.write_bundle(tmp_path / "bundle")
    running.workspace.close()
    assert [each.id for each in saved.every(home)] == [changes.id] == [running.workspace.saved.id]


def test_discarding_removes_the_saves_but_not_what_the_user_saved(running, home):
    changes = running.collect("echo 2 >a")
    changes.save()
    running.sh("echo 3 >a")
    running.workspace.save()
    assert len(summaries(home)) == 2
    running.workspace.close(discard=True)
    assert [each.id for each in saved.every(home)] == [changes.id]


def test_a_last_save_that_fails_leaves_the_one_before_it_and_says_so(running, home, monkeypatch):
    running.sh("echo 2 >a")
    running.workspace.save()
    monkeypatch.setattr(limits, "MAX_LISTING_BYTES", 10)
    with pytest.raises(EnvbuildError, match=r"over the limit.*the last save has the work until then"):
        running.workspace.close()
    (listed,) = envbuild_json("changes")
    assert (listed["state"], listed["summary"]) == ("interrupted", "1 modified (incomplete)")
    assert "the last save failed" in envbuild("changes").stderr


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_save_that_is_cut_short_at_any_step_leaves_a_whole_one(enter, tmp_path, home, fault):
    outcomes = set()
    for point in itertools.count():
        session = enter(write(tmp_path / f"host{point}", {"a": "0"}))
        session.sh("echo first | tee a b")
        session.workspace._tracker.refresh(full_listing=True, on_progress=print)
        session.workspace._saves.save()
        session.sh("echo second | tee a b")
        session.workspace._tracker.refresh(full_listing=True, on_progress=print)
        struck = run_with_fault(session.workspace._saves.save, fault, point)
        (changes,) = saved.every(home)
        changes.apply()
        (content,) = {content for _, content in snapshot(session.host).values()}
        outcomes.add(content)
        changes.discard()
        assert os.listdir(home.data / "changes") == []
        if not struck:
            break
    assert (outcomes, point > 5) == ({b"first\n", b"second\n"}, True)
