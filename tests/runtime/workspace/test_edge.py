"""What crosses the workspace's edge, in both directions, and the reason given for what does not."""

import os

import pytest
from support.commands import envbuild
from support.signing import make_key
from support.workspaces import git, repository, snapshot, write

from envbuild_core import limits
from envbuild_core.errors import HostError
from envbuild_runtime.workspace.changes import saved, writeback

KEY = "-----BEGIN PRIVATE KEY-----\nbm90IGEga2V5\n-----END PRIVATE KEY-----\n"


def arrived(session):
    return set(snapshot(session.machine.root, skip=[".git"]))


def held(changes):
    return {change.path: change.held for change in changes.files if change.held}


def test_more_kinds_of_credential_stay_out(host, enter):
    names = [".envrc", ".env-local", ".mcp.json", "kubeconfig", "infra/terraform.tfvars", "config/master.key"]
    keys = {"deploy": "# The key for staging\n" + KEY, "notes.txt": "Use this:\r\n" + KEY.replace("\n", "\r\n")}
    kept = {".env-example": "", "terraform.tfvars.example": "", "parse.go": f"const key = `\n{KEY}`"}
    assert arrived(enter(write(host, dict.fromkeys(names, "x") | keys | kept))) == kept.keys()


@pytest.mark.parametrize("storage", ["loose", "packed", "sha256"])
def test_a_credential_goes_in_while_it_is_as_it_was_committed(host, enter, said, storage):
    committed = {
        "tests/server.key": KEY,
        "tests/.ssh/id_rsa": KEY,
        ".env.test": "A=1",
        ".env": "A=",
        "private.pem": KEY,
    }
    repository(host, committed, *(["--object-format=sha256"] if storage == "sha256" else []))
    if storage == "packed":
        git(host, "gc")
    write(host, {".env": "A=real", "tests/.ssh/mine": "x", "staged.pem": KEY + "\n"})
    git(host, "add", "staged.pem")
    assert arrived(enter(host, deny_read=["private.pem"])) == {"tests/server.key", "tests/.ssh/id_rsa", ".env.test"}
    assert "(credentials): .env, staged.pem, tests/.ssh/mine; --allow-read" in said.text
    assert arrived(enter(host, deny_read=[".git"])) == set()
    assert arrived(enter(host / "tests")) == set()


@pytest.mark.parametrize("stash", ["--include-untracked", "staged", "packed", "older"])
def test_a_stashed_secret_is_nowhere_in_the_guests_repository(host, enter, stash):
    write(repository(host, {"a": "1"}), {".env" if stash == "staged" else "notes": "hunter2"})
    if stash == "staged":
        git(host, "add", ".env")
    git(host, "stash", *([] if stash == "staged" else ["--include-untracked"]))
    if stash == "packed":
        git(host, "gc")
    if stash == "older":
        git(write(host, {"a": "2"}), "stash")
    everything = "git cat-file --batch-all-objects --batch"
    assert "hunter2" in git(host, *everything.split()[1:])
    session = enter(host)
    assert "hunter2" not in session.sh(everything)
    assert session.sh("git fsck --no-dangling; git for-each-ref refs/stash; git log --format=%s") == "First\n"
    assert not session.collect()


def test_allow_read_lets_in_what_it_names_and_no_more(host, enter):
    files = [
        ".env",
        ".env.local",
        ".aws/config",
        ".aws/credentials",
        "build/deep/model.bin",
        "build/junk",
        "denied.pem",
    ]
    write(host, dict.fromkeys(files, "x") | {".gitignore": "build\n", "fixtures/a.pem": KEY})
    session = enter(
        host, allow_read=[".env", ".aws/config", "model.bin", "fixtures", "*.pem"], deny_read=["denied.pem"]
    )
    assert arrived(session) == {".env", ".aws/config", "build/deep/model.bin", "fixtures/a.pem", ".gitignore"}
    assert not session.collect()


@pytest.mark.parametrize("spelling", ["host/secrets", "host/secrets/", "./host/secrets", "link/secrets", "~/host/sec*"])
def test_a_path_as_the_shell_completes_it_is_denied(host, enter, monkeypatch, said, spelling):
    write(host, {"secrets/a": "", "code": "", "pages/[id].tsx": "", "pages/i.tsx": ""})
    write(host.parent, {"link": ("link", "host")})
    monkeypatch.chdir(host.parent)
    monkeypatch.setenv("HOME", str(host.parent))
    assert arrived(enter(host, deny_read=[spelling, "host/pages/[id].tsx"])) == {"code", "pages/i.tsx"}
    assert "matches nothing" not in said.text


def test_a_pattern_that_matches_nothing_is_reported(host, enter, said):
    session = enter(write(host, {"a": ""}), deny_read=["a", "secrest"], allow_read=["*.pme"], keep=["dsit"])
    session.workspace.close()
    reported = [line.split()[:2] for line in said.messages if "matches nothing" in line]
    assert reported == [["--deny-read", "secrest"], ["--allow-read", "*.pme"], ["--keep", "dsit"]]


def test_the_guest_cannot_lift_the_hosts_ignore_rules(host, enter):
    write(repository(host, {".gitignore": "out/\n"}), {".venv/.gitignore": "*\n", ".venv/bin/python": ""})
    before = snapshot(host, skip=[".git"])
    script = "mkdir -p .venv/bin out; echo .gitignore >.venv/.gitignore; : >.gitignore; touch .venv/bin/git out/x new"
    changes = enter(host).collect(script + "; git add -f out")
    assert changes.apply().written == (".gitignore", "new")
    assert snapshot(host, skip=[".git"]).keys() == {*before, "new"}
    assert [(each.path, each.reason) for each in changes.left_behind] == [
        (path, "the host's git ignores it") for path in (".venv/.gitignore", ".venv/bin", "out")
    ]


def test_a_file_that_the_host_has_come_to_ignore_is_held_back(host, enter):
    changes = enter(repository(host, {"a": ""})).collect("mkdir -p tools/bin; touch tools/bin/git new")
    write(host, {"tools/.gitignore": "*\n"})
    assert changes.apply().held == ("tools/bin/git",)


def test_an_edit_that_git_status_would_not_show_is_held_back(host, enter):
    write(repository(host, {".gitignore": ".venv\n"}), {".venv/tool": "", "script": ""})
    changes = enter(host, allow_read=[".venv"]).collect("echo x | tee .venv/tool script; echo script >>.gitignore")
    assert held(changes) == {".venv/tool": "the host's git ignores it", "script": "the sandbox's git ignores it"}


def test_ignore_rules_over_the_limit_hide_nothing(host, enter, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IGNORE_PATTERNS", 10)
    changes = enter(write(host, {})).collect("mkdir d; (seq 20; echo planted) >d/.gitignore; touch d/planted")
    assert changes.files == ()


def test_keep_brings_back_ignored_paths_but_lifts_no_other_rule(host, enter):
    session = enter(repository(host, {".gitignore": "dist/\nout/\n*.log\n"}), keep=["dist", "out/a/report.html"])
    changes = session.collect(
        "mkdir -p dist/js out/a; touch dist/js/app.js dist/.envrc out/a/report.html out/a/x a.log"
    )
    changes.save()
    result = changes.apply()
    assert (result.written, result.held) == (("dist/js/app.js", "out/a/report.html"), ("dist/.envrc",))
    assert changes.ignored == ("a.log", "out/a/x")


def test_every_file_that_a_policy_names_is_held_back_with_the_links_to_it(host, enter, home):
    write(host, {"keys": ("link", "real"), "real/README": "", "other.pub": ""})
    make_key(host / "real", "team")
    home.policy.write_text(f'[[signers]]\nkey = "{host}/keys/team.pub"\n')
    changes = enter(host).collect("echo x | tee real/team.pub real/README other.pub; rm keys; ln -s . keys")
    assert held(changes).keys() == {"keys", "real/team.pub"}

    changes = enter(host).collect("echo x >other.pub")
    (host / "other.pub").write_bytes((host / "real/team.pub").read_bytes())
    home.policy.write_text(f'[[signers]]\nkey = "{host}/other.pub"\n')
    assert changes.apply().held == ("other.pub",)


MOVES = {
    "moved": "mv data out",
    "moved, then edited": "mv data out; echo more >>out/a",
    "copied, then deleted": "cp -r data out; rm -r data",
    "renamed to an ignored name": "mv data/a a.log",
    "moved into a git folder": "mv data .git/data",
    "moved to a name that is held back": "mv data/a .envrc",
    "moved to a name that is refused": "mkdir .GIT; mv data/a .GIT/a",
    "moved, and its place taken by a file": "mv data out; echo new >data",
    "moved, and replaced": "mv data out; mkdir data; echo new >data/a",
    "moved over a file that moved away": "mv other a.log; mv data/a other",
}


@pytest.mark.parametrize("move", MOVES)
def test_content_that_stays_behind_is_not_deleted_on_the_host(host, enter, said, move):
    write(repository(host, {".gitignore": "out/\n*.log\n", "other": "other\n"}), {"data/a": "the only copy\n"})
    result = enter(host).collect(MOVES[move] + "; touch fine").apply()
    assert (host / "data/a").read_text() == "the only copy\n"
    assert "data/a" in result.held
    assert "fine" in result.written
    assert "data/a" in said.text


def test_a_move_inside_a_tracked_but_ignored_folder_is_held_back_until_named(host, enter):
    changes = enter(repository(host, {".gitignore": "vendor/\n", "vendor/a": "1"})).collect("git mv vendor/a vendor/b")
    assert held(changes) == {"vendor/a": "its content is now in vendor/b, which stays in the sandbox"}
    assert changes.apply(include=["vendor/a"]).written == ("vendor/a",)


def test_ordinary_deletions_moves_and_backups_are_not_held_back(host, enter):
    files = {".gitignore": "out/\n*.bak\n", "gone": "1", "empty": "", "moved": "2", "edited": "3"}
    script = "sleep 0.05; rm gone empty; mkdir out; touch out/a out/b; cp moved out; mv moved there"
    script += "; sed -i.bak s/3/4/ edited"
    result = enter(write(host, files)).collect(script).apply()
    assert (result.written, result.held) == (("edited", "empty", "gone", "moved", "there"), ())


def test_a_move_whose_destination_is_skipped_keeps_its_source(host, enter):
    changes = enter(write(host, {"a": "1"})).collect("mv a b")
    write(host, {"b": "mine"})
    result = changes.apply(skip_conflicts=True)
    assert (result.conflicts, result.held, (host / "a").read_text()) == (("b",), ("a",), "1")


def test_too_many_new_files_cost_only_the_excess(host, enter, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CHANGED_FILES", 100)
    session = enter(write(host, {"edited": "1", "gone": "2", "src/old": "3"}))
    changes = session.collect("echo 2 >edited; rm gone; touch src/new zz; mkdir made; cd made; seq 300 | xargs touch")
    assert {"edited", "gone", "src/new", "zz"} < set(changes.apply().written)
    assert changes.summary == "100 added, 1 modified, 1 deleted (incomplete)"
    assert "left 202 files behind, such as made/" in envbuild("changes", changes.id).stdout


def test_a_patch_from_a_subfolder_applies_there_and_at_the_top(host, enter):
    repository(host, {"app/a": "1\n"})
    patch = enter(host / "app").collect("echo 2 >a; echo 3 >b").patch.encode()
    git(host / "app", "apply", input=patch)
    assert git(host, "status", "--short") == " M app/a\n?? app/b\n"
    git(host, "apply", "--reverse", input=patch)
    assert git(host, "status", "--short") == ""


def test_a_read_only_folder_stops_apply_before_anything_is_written(host, enter, home, monkeypatch):
    changes = enter(write(host, {"a": "1", "b": "1", "locked/c": "1"})).collect("echo 2 >a; rm b locked/c")
    before = snapshot(host)
    (host / "locked").chmod(0o555)
    if os.geteuid() == 0:  # Root may write anywhere, so it is given the answer that another user gets.
        monkeypatch.setattr(writeback.os, "access", lambda path, _: bool(os.stat(path).st_mode & 0o200))
    with pytest.raises(HostError, match="locked: the folder is read-only"):
        changes.apply()
    assert snapshot(host) == before
    (host / "locked").chmod(0o755)
    assert saved.find(changes.id, home).apply().written == ("a", "b", "locked/c")
