"""`[sandbox] prepare` in real guests. tests/lab/test_prepare_endings.py has the rarer cases."""

import json

import pytest
from support.commands import envbuild
from support.prepared import STEPS, records, sign_prepared, with_step
from support.servers.registry import Reply, serving

from envbuild import Pool

pytestmark = pytest.mark.usefixtures("in_workshop")
SERVER = """
mkfifo /tmp/ask /tmp/answer
(read </tmp/ask; head -c 3000000 /dev/zero && echo more >&2 && echo alive >/tmp/answer) &
"""


@pytest.fixture(scope="module")
def spec(workshop, base_image, tmp_path_factory):
    return sign_prepared(workshop, base_image, tmp_path_factory.mktemp("prepared"))


def test_a_pools_sandbox_is_prepared_like_any_command_and_keeps_its_server(spec, tmp_path, in_workshop):
    with serving(lambda _: Reply(200, b"fetched")) as server, Pool(spec, allow_hosts=[server.address]) as pool:
        with_step(tmp_path, f"cat; curl -sS {server.url} >made; curl -s http://denied.test; {SERVER}")
        with pool.sandbox(workspace=tmp_path, env={"GIVEN": "given"}) as box:
            assert box.denials() == []
            result = box.run("cat /tmp/first made; echo >/tmp/ask; cat /tmp/answer", timeout=120)
    assert result.stdout == "sandbox /workspace signed given\nfetchedalive\n"
    assert box.saved_changes.summary == "1 added"
    box.saved_changes.discard()
    ended = [each for each in records(in_workshop, box.id) if each["event"] == "command"]
    assert [(each.get("prepare_step"), each["exit_status"]) for each in ended] == [(1, 0), (2, 0), (None, 0)]
    assert [each["arguments"][-1] for each in ended[:2]] == STEPS


def test_a_failed_step_is_shown_and_its_files_are_saved_but_not_applied(spec, tmp_path):
    (project := tmp_path / "project").mkdir()
    with_step(project, "echo half >made; sleep 999 & seq 9999; printf 'the \\033[2Jcause'; exit 3")
    options = ["--workspace", project, "--apply", "--report", tmp_path / "report"]
    result = envbuild("run", spec, *options, "--", "echo", "ran", status=125)
    assert result.stdout == ""
    assert "failed with exit status 3: bash step.sh" in result.stderr
    assert "  9999\n  the \\x1b[2Jcause\n" in result.stderr
    assert "\n  1\n" not in result.stderr
    assert not (project / "made").exists()
    envbuild("apply", json.loads((tmp_path / "report").read_text())["changes"])
    assert (project / "made").read_text() == "half\n"
