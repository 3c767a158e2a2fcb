"""Gathering and judging are separate steps: the first writes nothing to the store, and the second does no I/O."""

import builtins
import io
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from support.hosts import advisory

from envbuild import verify
from envbuild_attest.admission import Candidate
from envbuild_attest.admission.gather.files import ImageFiles
from envbuild_attest.admission.gather.steps import gather_contents, gather_signatures
from envbuild_attest.admission.judge.steps import Judge
from envbuild_attest.policy import load_policy
from envbuild_core.image.store import Store

FILE_ACCESS = [(builtins, "open"), (io, "open"), (sqlite3, "connect")]
FILE_ACCESS += [(os, name) for name in ("open", "stat", "lstat", "fstat", "pread", "scandir", "listdir", "rename")]


def gather(image, policy, home):
    candidate = Candidate(image)
    with closing(ImageFiles(image, home)) as files:
        signatures = gather_signatures(files, candidate, policy, deep=False)
        judge = Judge(policy, candidate, None, None)
        judge.judge_signatures(signatures)
        return signatures, gather_contents(files, judge.verdict.signers, deep=False)


def judge_without_files(image, policy, facts, now):
    """Any use of a file fails the test. The judge would turn an exception into a refusal, so uses are recorded."""
    used = []
    with pytest.MonkeyPatch.context() as patch:
        for module, name in FILE_ACCESS:
            patch.setattr(module, name, lambda *arguments, **_: used.append(arguments))
        judge = Judge(policy, Candidate(image), None, None)
        judge.judge_signatures(facts[0])
        judge.judge_contents(facts[1], now=now)
        document = judge.verdict.to_json()
    assert used == []
    return document


def test_the_judge_needs_only_the_facts_and_the_time(host):
    image, now = host.signed(), datetime.now(UTC)
    host.import_advisories(advisory())
    host.policy(f'[advisories]\nignore = [{{ id = "TEST-1", reason = "unused", until = {now.date()} }}]')
    policy = load_policy(None, host.home)
    facts = gather(image, policy, host.home)
    expected = verify(image).to_json()
    shutil.rmtree(image)
    shutil.rmtree(host.home.data)

    today = judge_without_files(image, policy, facts, now)
    assert today["admitted"]
    assert today["checks"] == expected["checks"]
    later = judge_without_files(image, policy, facts, now + timedelta(days=2))
    assert [reason["code"] for reason in later["reasons"]] == ["vulnerable"]


def test_gathering_stores_nothing_and_only_opening_copies(host):
    image = host.signed()
    with closing(ImageFiles(image, host.home)) as files:
        gather_signatures(files, Candidate(image), load_policy(None, host.home), deep=False)
        assert not files.is_private_copy
        assert files.open().folder != image
    gather(image, load_policy(None, host.home), host.home)
    assert Store(host.home).digests() == []
    assert verify(image).image in Store(host.home).digests()
