"""What a guest is given, and what stays on the host."""

import os
import shutil

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.workspaces import FolderMachine, Session, git, repository, snapshot, write

from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import InputError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.gitignore import IgnorePatterns, IgnoreRules
from envbuild_runtime.workspace.session import Workspace

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nbm90IGEga2V5\n-----END OPENSSH PRIVATE KEY-----\n"


def arrived(session):
    return snapshot(session.machine.root, skip=[".git"])


def test_files_modes_links_and_odd_names_arrive_as_they_are(host, enter):
    long = "/".join(["näme with spaces" * 5] * 6)
    files = {
        "run.sh": (0o755, "#!/bin/sh\n"),
        "private": (0o600, "x"),
        "empty": "",
        "data.bin": bytes(range(256)) * 9000,
        long: "deep",
        "x" * 100: "fills the name field",
        "-rf": "dash",
        os.fsdecode(b"latin\xe9"): "not UTF-8",
        "far": ("link", long),
    }
    session = enter(write(host, files))
    assert arrived(session) == snapshot(host)
    assert not session.collect()


def test_links_are_copied_and_never_followed(host, enter, tmp_path):
    write(tmp_path / "outside", {"secret": "hunter2", "rules": "kept.txt"})
    links = {"folder": "../outside", "file": tmp_path / "outside/secret", ".gitignore": "../outside/rules"}
    write(host, {"kept.txt": "x"} | {name: ("link", target) for name, target in links.items()})
    assert arrived(enter(host)) == snapshot(host)


def test_a_pipe_is_left_out_and_not_waited_for(host, enter, said):
    os.mkfifo(write(host, {"a": "a"}) / "pipe")
    assert enter(host).sh("ls") == "a\n"
    assert "not a file): pipe" in said.text


def test_credentials_stay_out_and_are_named(host, enter, said, home):
    out = {
        ".env": "A=1",
        "api/.env.production": "A=1",
        "deploy/server": KEY,
        "tls/both.pem": "subject=x\n" + KEY,
        "ID_RSA": "x",
        ".aws/credentials": "x",
        ".npmrc": "//registry.example.com/:_authToken=abc",
        "account.json": '{"type": "service_account", "private_key": "-----BEGIN PRIVATE KEY-----\\n"}',
        "mirror.git/config": '[core]\nrepositoryformatversion = 0\n[remote "a"]\nurl = https://token@example.com/a',
    }
    kept = {
        ".env.example": "A=",
        "web/.npmrc": "save-exact=true\n//registry.example.com/:_authToken=${TOKEN}",
        "tls/cert.pem": "-----BEGIN CERTIFICATE-----\n",
        "test_keys.py": f'KEY = """\n{KEY}"""',
        "id_rsa.pub": "x",
    }
    session = enter(write(host, out | kept))
    assert arrived(session).keys() == kept.keys()
    assert "(credentials): .aws, .env, .npmrc, ID_RSA, account.json and 4 more" in said.text
    assert next(AuditLog(home.audit_log).read())["left_out"] == {"credentials": 9}
    assert not session.collect()


def test_deny_read_adds_patterns_and_can_let_a_file_in(host, enter):
    write(host, {"a/x.csv": "", "hr/pay": "", "a/hr/pay": "", "notes": "", "whole": "", "tests/test.key": KEY})
    session = enter(host, deny_read=["*.csv", "./hr", f"{host}/whole", "!tests/*.key"])
    assert arrived(session).keys() == {"a/hr/pay", "notes", "tests/test.key"}


def test_envbuilds_own_home_stays_out_and_cannot_be_written(home, enter):
    write(home.data, {"keys/signer": "secret"})
    (root := home.data.with_name(home.data.name + "-project")).mkdir()
    inner = type(home).at(shutil.copytree(home.data, root / "state"))
    session = enter(write(root, {"a": "a"}))
    workspace = Workspace(root, home=inner, log=session.log)
    shutil.rmtree(session.machine.root / "state")
    workspace.copy_in(session.machine)
    assert session.sh("ls; mkdir -p state/keys; echo mine > state/keys/other") == "a\n"
    assert [refusal.path for refusal in workspace.collect(session.machine).refused] == ["state/keys/other"]


@pytest.mark.parametrize("index", ["--index-version=2", "--index-version=4", "--split-index", "sha256"])
def test_ignored_files_stay_out_unless_git_tracks_them(host, enter, said, index, tmp_path):
    tracked = {".gitignore": "build/\n*.log\n!keep.log\n", "build/a/tracked": "", "build/a/tracked2": "", "old.log": ""}
    repository(host, tracked, *(["--object-format=sha256"] if index == "sha256" else []))
    if index != "sha256":
        git(host, "update-index", index)
    write(host, {"build/a/junk": "", "new.log": "", "keep.log": "", "mine": "", "a.swp": "", "untracked": ""})
    write(host, {".git/info/exclude": "mine"})
    write(tmp_path, {"xdg/git/ignore": "*.swp"})
    assert arrived(enter(host)).keys() == {*tracked, "keep.log", "untracked"}
    assert "(ignored by git): a.swp, build/a/junk, mine, new.log" in said.text


def test_history_comes_along_without_tokens_hooks_or_commands(host, enter, tmp_path):
    marker = tmp_path / "ran"
    repository(host, {"a": "1", ".gitattributes": "* filter=x diff=x"})
    command = f"touch {marker}; :"
    for key, value in {
        "remote.origin.url": "https://user:hunter2@example.com/a.git?token=hunter2",
        "remote.other.url": "ssh://git@example.com/a.git",
        "branch.main.remote": "https://hunter2@example.com/a.git",
        "http.https://example.com/.extraheader": "Authorization: hunter2",
        "url.https://hunter2@example.com/.insteadOf": "https://example.com/",
        "user.name": 'A "quoted" name; #1',
        **dict.fromkeys(["core.fsmonitor", "core.pager", "filter.x.clean", "diff.x.textconv"], command),
    }.items():
        git(host, "config", key, value)
    hooks = {f".git/hooks/{name}": (0o755, command) for name in ("post-index-change", "pre-commit")}
    write(host, {".git/FETCH_HEAD": "hunter2", ".git/logs/HEAD": "hunter2", **hooks})

    session = enter(host)
    assert not any(b"hunter2" in content for _, content in snapshot(session.machine.root).values())
    assert session.sh("git status --short; git log --format=%s") == "First\n"
    assert session.sh("git remote get-url origin; git remote get-url other; git config user.name").splitlines() == [
        "https://example.com/a.git",
        "ssh://git@example.com/a.git",
        'A "quoted" name; #1',
    ]
    changes = session.collect("echo 2 > a; git commit -qam Second")
    assert "+2" in changes.patch
    changes.apply()
    assert not marker.exists()
    git(host, "status")
    assert marker.exists(), "git itself does obey this configuration"


def test_a_tracked_credential_is_not_a_deletion_and_the_history_can_stay_out_too(host, enter, said):
    write(repository(host, {".env": "A=1", "a": "1"}), {".env": "A=the real one"})
    session = enter(host)
    assert session.sh("echo 2 > a; git commit -qam Second; git show --name-only --format=") == "a\n"
    assert "git tracks .env" in said.text
    assert enter(host, deny_read=[".git"]).sh("ls -A") == "a\n"


def test_a_worktree_becomes_a_repository_of_its_own(host, enter, tmp_path):
    git(repository(host, {"a": "1"}), "worktree", "add", "-b", "side", tmp_path / "side")
    session = enter(tmp_path / "side")
    assert session.sh("git status --short --branch; git log --format=%s") == "## side\nFirst\n"
    changes = session.collect("echo 2 > a; git commit -qam Second")
    assert (changes.summary, changes.commits.refs) == ("1 modified, 1 commit", ("refs/heads/side", "HEAD"))


def test_a_submodule_keeps_its_history_inside_or_alone(host, enter, tmp_path):
    repository(tmp_path / "library", {"lib.c": "1"})
    git(repository(host, {"a": "1", ".gitignore": "*.new"}), "submodule", "add", "../library", "vendor/lib")
    git(host, "commit", "-m", "Vendor")
    session = enter(host)
    assert session.sh("git status --short; git -C vendor/lib log --format=%s") == "First\n"
    session.collect("echo 2 > vendor/lib/lib.c; touch vendor/lib/x.new").apply()
    assert git(host / "vendor/lib", "status", "--short") == " M lib.c\n?? x.new\n"
    assert enter(host / "vendor/lib").sh("git log --format=%s") == "First\n"


def test_a_subfolder_obeys_the_ignore_rules_above_it_and_shows_nothing_else(host, enter, said):
    repository(host, {".gitignore": "*.log\n/app/out\n/scratch", "other": "", "app/a": "", "app/kept.log": ""})
    write(host, {"app/new.log": "", "app/out": "", "scratch/a.log": ""})
    session = enter(host / "app")
    assert session.sh("ls -A") == "a\nkept.log\n"
    assert f"only a part of the repository in {host}" in said.text
    assert [change.path for change in session.collect("touch b b.log").files] == ["b"]
    assert enter(host / "scratch").sh("ls -A") == "a.log\n"


@pytest.mark.parametrize("trick", ["pointer", "link", "worktree", "commondir", "objects", "alternates"])
def test_a_workspace_cannot_pull_in_another_repository(host, enter, tmp_path, trick):
    other = repository(tmp_path / "other", {"secret": "hunter2"})
    git(other, "worktree", "add", tmp_path / "side")
    head = "ref: refs/heads/main\n"
    tricks = {
        "pointer": {".git": f"gitdir: {other}/.git"},
        "link": {".git": ("link", other / ".git")},
        "worktree": {".git": f"gitdir: {other}/.git/worktrees/side"},
        "commondir": {".git/HEAD": head, ".git/commondir": f"{other}/.git"},
        "objects": {".git/HEAD": head, ".git/objects": ("link", other / ".git/objects")},
        "alternates": {".git/HEAD": head, ".git/objects/info/alternates": f"{other}/.git/objects"},
    }
    session = enter(write(host, tricks[trick]))
    assert snapshot(session.machine.root).keys() <= {".git/HEAD", ".git/config", ".git/envbuild-start"}


def test_a_damaged_index_costs_the_history_and_not_the_files(host, enter, said):
    write(repository(host, {"a": "1"}), {".git/index": b"DIRC\0\0\0\2\xff\xff\xff\xff"})
    assert enter(host).sh("ls -A") == "a\n"
    assert "index is damaged" in said.text


@pytest.mark.parametrize(
    ("file", "expected"),
    [("src/app/x.py", "/workspace/src:/workspace"), ("src/__init__.py", "/workspace"), ("src/main.c", "/workspace")],
)
def test_a_src_layout_is_importable(host, enter, file, expected):
    assert enter(write(host, {file: ""})).workspace.env == {"PYTHONPATH": expected}


def test_a_guest_without_git_settings_in_its_home_gets_the_defaults(host, home, tmp_path):
    machine = FolderMachine(tmp_path / "guest")
    (tmp_path / "guest/.gitconfig").unlink()
    Session(write(host, {}), machine, home)
    assert (tmp_path / "guest/.gitconfig").read_text() == "[include]\n\tpath = /run/defaults/gitconfig\n"


def test_only_a_folder_of_files_can_be_a_workspace(host, enter, home):
    repository(host, {"a": "1"})
    for wrong in (host / "a", host / "absent", host / ".git", host / ".git/hooks", home.data):
        with pytest.raises(InputError):
            enter(wrong)


@pytest.fixture(scope="module")
def ignoring(tmp_path_factory):
    names = ("a", "b", "ab", "a b", "*")
    files = [f"{x}/{y}/{z}" for x in names[:2] for y in names[:3] for z in names] + ["ab", "a/a b", "b/*", "!a", "#a"]
    root = write(tmp_path_factory.mktemp("ignoring"), dict.fromkeys(files, ""))
    git(root, "init")
    return root, files


_GLOB = st.lists(
    st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]", "[a-c]", "[[:alpha:]]", r"\*", r"\ ", " ", "["]), max_size=3
)
_NAME = st.one_of(st.just("**"), _GLOB.map("".join).filter(lambda name: "**" not in name))
_LINE = st.tuples(
    st.sampled_from(["", "", "!", "/", "!/", "#", "\\!"]), st.lists(_NAME, min_size=1, max_size=3).map("/".join)
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(lines=st.lists(_LINE.map("".join), max_size=4))
@example(lines=["[/a]"])
@example(lines=["[/[ab]"])
@example(lines=["a/[!/]/b"])
def test_patterns_ignore_what_git_ignores(ignoring, lines):
    root, files = ignoring
    (root / ".git/info/exclude").write_text("\n".join(lines) + "\n")
    rules = IgnoreRules({"": IgnorePatterns(lines)})
    kept = {f for f in files if not any(rules.ignores(p, p != f) for p in (f, *paths.parents(f)[:-1]))}
    assert kept == set(git(root, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])


def test_a_pattern_made_to_backtrack_ends():
    patterns = IgnorePatterns(["*a" * 100 + "b", "**/a/" * 60 + "b/a"])
    assert patterns.last_match("a" * 250, False) is None
    assert patterns.last_match("a/" * 120 + "a", False) is None
