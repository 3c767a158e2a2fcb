"""The guest's commits come back wherever git has put them, and the changes name any that cannot."""

import pytest
from support.workspaces import git, repository


def fetched(changes, host, tmp_path):
    """Fetch the bundle into the host's repository, and return the subject of the commit at each of its refs."""
    changes.write_bundle(tmp_path / "bundle")
    git(host, "bundle", "verify", tmp_path / "bundle")
    git(host, "fetch", tmp_path / "bundle", "refs/*:refs/guest/*")
    git(host, "fsck")
    lines = git(host, "for-each-ref", "--format=%(refname:lstrip=2) %(subject)", "refs/guest").splitlines()
    return dict(line.split(" ", 1) for line in lines)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_stashes_tags_and_commits_left_on_a_detached_head_come_back(host, enter, tmp_path, object_format):
    changes = enter(repository(host, {"a": "1\n"}, f"--object-format={object_format}")).collect("""
        echo 2 >a; git stash push -qm one; echo 3 >a; git stash push -qm two
        git checkout -q --detach; echo 4 >a; git commit -qam Experiment; git checkout -q main
        git commit -qm Typo --allow-empty; git commit -qm Second --allow-empty --amend; git tag -am Release v1
    """)
    refs = fetched(changes, host, tmp_path)
    (detached,) = [name for name in refs if name.startswith("detached/")]
    assert refs == {
        "heads/main": "Second",
        "tags/v1": "Release",
        "stash": "On main: two",
        "stashes/1": "On main: one",
        detached: "Experiment",
    }
    assert (changes.commits.count, changes.unsaved) == (4, ())
    git(host, "stash", "apply", "refs/guest/stashes/1")
    assert (host / "a").read_text() == "2\n"


def test_a_repository_that_the_guest_made_comes_back_whole(host, enter, tmp_path):
    host.mkdir()
    changes = enter(host).collect("git init -qb main; git commit -qm First --allow-empty")
    git(host, "init")
    assert fetched(changes, host, tmp_path) == {"heads/main": "First"}


def test_commits_in_a_submodule_are_said_not_to_come_back(host, enter, tmp_path):
    repository(tmp_path / "library", {"lib.c": "1"})
    git(repository(host, {"a": "1"}), "submodule", "add", "../library", "vendor/lib")
    git(host / "vendor/lib", "commit", "--allow-empty", "--message=The host's own")
    session = enter(host)
    assert not session.collect()
    changes = session.collect("git -C vendor/lib commit -qm Fix --allow-empty")
    assert changes.unsaved == ("the commits in the nested repository vendor/lib do not come back, only its files",)


def test_a_file_that_was_committed_without_its_filter_is_named(host, enter):
    session = enter(repository(host, {".gitattributes": "*.bin filter=lfs\n"}))
    assert session.collect("touch a.txt; git add .; git commit -qm Text").unsaved == ()
    (notice,) = session.collect("touch model.bin; git add .; git commit -qm Model").unsaved
    assert "the commits hold model.bin whole" in notice


def test_git_being_killed_once_does_not_cost_the_commits(host, enter, monkeypatch):
    session = enter(repository(host, {"a": "1"}))
    session.sh("git commit -qm Second --allow-empty")
    spawn, killed = session.machine.spawn, []

    def spawn_and_kill(argv, **options):
        if "pack-objects" in " ".join(argv) and not killed:
            killed.append(argv)
            argv = ["sh", "-c", "cat >/dev/null; kill -9 $$"]
        return spawn(argv, **options)

    monkeypatch.setattr(session.machine, "spawn", spawn_and_kill)
    assert (session.collect().summary, len(killed)) == ("1 commit", 1)
