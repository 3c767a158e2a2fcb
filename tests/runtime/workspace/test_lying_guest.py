"""A guest whose answers are false, malformed or endless, and seeded property tests of writing back."""

import os
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from fuzz.writeback import NAMES, check
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import envbuild
from support.workspaces import Endless, FolderMachine, LyingMachine, Session, git, snapshot, write

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_core.home import Home

SEEDED = settings(derandomize=True, database=None, deadline=None)
ONE = {b"a": b"1"}
LIES = {
    "a path that climbs": (lambda: LyingMachine({b"../outside": b"x"}), "not a path inside"),
    "a path that climbs later": (lambda: LyingMachine({b"a/../../\x1b[2J": b"x"}), "not a path inside"),
    "an absolute path": (lambda: LyingMachine({b"/outside": b"x"}), "not a path inside"),
    "a file below a link": (lambda: LyingMachine({b"a": "..", b"a/outside": b"x"}), "inside a file or a link"),
    "a malformed list": (lambda: LyingMachine(list=b"f x\0a\0"), "malformed"),
    "an endless list": (lambda: LyingMachine(list=Endless(b"f 1 644 1 0 0\0a\0")), "over the limit"),
    "an endless name": (lambda: LyingMachine(list=Endless(b"a", b"f 1 644 1 0 0\0")), "over the limit"),
    "an oversized piece": (lambda: LyingMachine(ONE, fetch=b"f\1\xa4\xff\xff\xff\xff"), "oversized"),
    "an endless file": (lambda: LyingMachine(ONE, fetch=Endless(b"\0\1\0\0" + bytes(65536), b"f\1\xa4")), "limit"),
    "a file cut short": (lambda: LyingMachine(ONE, fetch=b"f\1\xa4\0\0\0\5ab"), "stopped short"),
    "a device": (lambda: LyingMachine(ONE, fetch=b"c\1\xa4\0\0\0\0"), "not a file"),
    "more than was asked": (lambda: LyingMachine(ONE, fetch=Endless(b"f\1\xa4\0\0\0\0")), "more than it was asked"),
    "endless complaints": (lambda: LyingMachine(ONE, fetch=b"", stderr=Endless(b"\x1b[2J")), "cannot"),
}


@pytest.fixture
def _small_limits(monkeypatch):
    for name, value in {"LISTING_BYTES": 4 << 20, "RETURNED_BYTES": 64 << 20, "CHANGED_FILES": 1000}.items():
        monkeypatch.setattr(limits, f"MAX_{name}", value)


@pytest.mark.usefixtures("_small_limits")
@pytest.mark.parametrize("lie", LIES)
def test_a_lie_ends_in_a_clear_error_with_bounded_memory(host, home, tmp_path, lie):
    machine, message = LIES[lie]
    session = Session(write(host, {}), machine(), home)
    tracemalloc.start()
    try:
        with pytest.raises(EnvbuildError, match=message) as caught:
            session.collect().apply()
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert str(caught.value).isprintable()
    assert snapshot(tmp_path) == {}


@pytest.mark.usefixtures("_small_limits")
@pytest.mark.parametrize("lie", [{"bundle": b"not a pack"}, {"bundle": Endless(b"x", b"PACK")}, {"history": b"x\n"}])
def test_a_false_bundle_is_dropped(host, home, lie):
    answers = {"history": b"%s\0%s HEAD\n\0\0" % (b"1" * 40, b"1" * 40), **lie}
    changes = Session(write(host, {}), LyingMachine({b".git": b"", **ONE}, **answers), home).collect()
    assert (changes.summary, changes.commits) == ("1 added (incomplete)", None)
    assert "commits are lost" in changes.unsaved[0]


@pytest.mark.parametrize("answer", [b"7 a\0", b"x\0", b"0 ../outside\0"])
def test_a_false_account_of_a_move_is_an_error(host, home, answer):
    session = Session(write(host, {"gone": "1"}), LyingMachine(ONE, trace=answer), home)
    with pytest.raises(EnvbuildError, match=r"malformed|not a path inside"):
        session.collect()


def test_terminal_escapes_in_a_name_are_refused_and_spelled_out(host, home):
    names = [b"\x1b]0;title\x07", b"two\nlines", "a\u202etxt.sh".encode(), b"fine"]
    changes = Session(write(host, {}), LyingMachine(dict.fromkeys(names, b"x")), home).collect()
    changes.save()
    shown, applied = envbuild("changes", changes.id), envbuild("apply", changes.id, status=3)
    assert r"refused  \x1b]0;title\x07 (its name has control characters)" in shown.stdout
    assert "error: 3 changes broke a write-back rule" in applied.stderr
    assert (shown.stdout + applied.stderr).replace("\n", "").isprintable()
    assert os.listdir(host) == ["fine"]


def _paths(names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=3).map(b"/".join)


_PLAIN = [name for name in NAMES if name.strip(b".")]
_CLAIMS = st.one_of(st.binary(max_size=12), _paths([*NAMES, b"..", b".."]).map(os.fsdecode))


@settings(SEEDED, max_examples=250)
@given(files=st.dictionaries(_paths(_PLAIN), _CLAIMS, max_size=8))
def test_whatever_the_guest_claims_the_rules_hold(files):
    check(files)


@settings(SEEDED, max_examples=60)
@given(answers=st.dictionaries(st.sampled_from(["list", "fetch", "history", "trace"]), st.binary(max_size=30)))
def test_any_bytes_end_in_a_result_or_an_error(answers):
    check({b".git": b"", **ONE}, **answers)


_TEXT = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "d", *(f"{n}\n" for n in range(12))]), max_size=40)
_FILE = st.tuples(st.sampled_from([0o644, 0o755]), st.one_of(_TEXT.map("".join), st.binary(max_size=80)))
_TREE = st.dictionaries(st.sampled_from(["a", "b c", "é", "a/x", "a/y/z", "d/x"]), _FILE).map(
    lambda files: {path: file for path, file in files.items() if path != "a" or not {"a/x", "a/y/z"} & files.keys()}
)


@settings(SEEDED, max_examples=50)
@given(before=_TREE, after=_TREE)
def test_applying_and_patching_both_give_the_guests_tree(before, after):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        session = Session(write(root / "host", before), FolderMachine(root / "guest"), Home.at(root / "home"))
        shutil.rmtree(session.machine.root)
        expected = snapshot(write(session.machine.root, after))
        changes = session.collect()
        changes.apply()
        assert snapshot(root / "host") == expected
        git(write(root / "patched", before), "apply", "--allow-empty", input=changes.patch.encode(), umask=0o022)
        assert snapshot(root / "patched") == expected
