"""Seeded random edits, moves, deletions, links and ignore rules, with git itself as the judge of what is ignored."""

import os
import random
import shutil
import subprocess
from contextlib import suppress

import pytest
from support.signing import make_key
from support.workspaces import GIT_ENV, repository, snapshot, write

from envbuild_runtime.workspace.changes import saved

FOLDERS = ["", "", "src/", "data/", "out/", "out/deep/", ".venv/", ".venv/bin/", "keys/", ".github/"]
NAMES = ["a", "b", "c.log", "git", "team.pub", "data", "out"]
RULES = ["*", "*.log", "out/", "data", "!*.log", "!out/", ".gitignore", "!git", "/a", "bin/", "!*"]


def some_path(chance):
    return chance.choice(FOLDERS) + chance.choice(NAMES)


def make_host(host, chance):
    files = {folder + name: f"{folder}{name} of the host\n" for folder in FOLDERS for name in NAMES[:4]}
    chosen = chance.sample(sorted(files), 16)
    rules = {".gitignore": "\n".join(["out/", *chance.sample(RULES[1:], 2)])}
    repository(host, {path: files[path] for path in chosen[:8]} | rules)
    write(host, {path: files[path] for path in chosen[8:]} | {".venv/.gitignore": "*\n", "keys/README": "keys\n"})
    return make_key(host / "keys", "team").public


def work(guest, chance, number, copied):
    """Make one random change in `guest`. An impossible one, such as writing a file over a folder, is skipped."""
    existing = [path for path in guest.rglob("*") if ".git" not in path.parts]
    source, target = chance.choice(sorted(existing) or [guest / "a"]), guest / some_path(chance)
    step = chance.choice(["write", "edit", "move", "move", "move", "copy", "delete", "link", "rules"])
    with suppress(OSError):
        if not target.parent.resolve().is_relative_to(guest):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if step in ("write", "edit"):
            place = target if step == "write" else source
            if not place.is_symlink():
                place.write_text(f"step {number}\n")
        elif step == "move":
            source.rename(target)
        elif step == "copy" and not target.is_symlink():
            shutil.copyfile(source, target)
            copied.add(source.read_bytes())
            source.unlink()
        elif step == "delete":
            shutil.rmtree(source) if source.is_dir() and not source.is_symlink() else source.unlink()
        elif step == "link":
            target.symlink_to(os.path.relpath(source, target.parent))
        elif step == "rules":
            (target.parent / ".gitignore").write_text("\n".join(chance.sample(RULES, 2)))


def hosts_contents(tree):
    return {content for mode, content in tree.values() if mode != "link" and b"of the host" in content}


def ignored_by_git(folder, candidates):
    command = ["git", "check-ignore", "-z", "--stdin"]
    found = set()
    for path in candidates:  # One at a time, since git gives up on a path that leads through a link.
        result = subprocess.run(command, cwd=folder, env=os.environ | GIT_ENV, input=path.encode(), capture_output=True)
        found |= {path} if result.returncode == 0 else set()
    return found


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(30), 59, 67, 204, 273])
def test_the_host_loses_nothing_that_the_guest_kept_and_gets_nothing_hidden(host, enter, home, tmp_path, seed):
    chance = random.Random(seed)
    key = make_host(host, chance)
    home.policy.write_text(f'[[signers]]\nkey = "{key}"\n')
    original, before = shutil.copytree(host, tmp_path / "original", symlinks=True), snapshot(host, skip=[".git"])
    session = enter(host)
    guest = session.machine.root
    given = snapshot(guest, skip=[".git"])
    copied = set()
    session.workspace.start_saving()
    for number in range(chance.randint(3, 25)):
        work(guest, chance, number, copied)
        if chance.random() < 0.2:
            session.workspace.save()
    followed = session.workspace.save()
    assert [(each.path, each.status) for each in followed.files] == [
        (each.path, each.status) for each in session.collect().files
    ], "following the watcher and listing everything disagree"
    session.workspace.close()
    for changes in saved.every(home):
        changes.apply(skip_conflicts=True)

    after, in_guest = snapshot(host, skip=[".git"]), snapshot(guest, skip=[".git"])
    deleted_by_guest = hosts_contents(given) - hosts_contents(in_guest)
    # Overwriting a file counts as deleting its content even if a copy remains, since build folders often hold copies.
    deleted_by_guest |= {content for path, (_, content) in given.items() if content in copied and path in in_guest}
    assert hosts_contents(before) - hosts_contents(after) - deleted_by_guest == set()
    changed = [path for path in before.keys() | after.keys() if before.get(path) != after.get(path)]
    assert ignored_by_git(original, changed) == set()
    assert "keys/team.pub" not in changed
