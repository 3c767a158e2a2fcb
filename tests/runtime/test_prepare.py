"""`[sandbox] prepare` in real guests. The image's second step is a script in the workspace, which each test writes."""

import json
import shutil
import signal
import subprocess

import pytest
from support.commands import ENVBUILD, envbuild, envbuild_json
from support.guests import eventually, is_running, qemus
from support.servers.registry import Reply, serving

from envbuild import Pool, PrepareError, Sandbox
from envbuild_core import limits
from envbuild_core.audit.log import AuditLog

pytestmark = pytest.mark.usefixtures("in_workshop")
STEPS = ['echo "$USER $PWD $FROM_IMAGE ${GIVEN-}" | tee /tmp/first', "bash step.sh"]
SERVER = """
mkfifo /tmp/ask /tmp/answer
(read </tmp/ask; head -c 3000000 /dev/zero && echo more >&2 && echo alive >/tmp/answer) &
"""


@pytest.fixture(scope="module")
def spec(workshop, base_image, tmp_path_factory):
    """The reference image's spec with steps added, signed from that image's own lock."""
    path = tmp_path_factory.mktemp("prepared") / "envbuild.toml"
    tables = f'[env]\nFROM_IMAGE = "signed"\n[sandbox]\nprepare = {json.dumps(STEPS)}\n'
    path.write_text(workshop.spec(base_image).read_text().replace('"base"', '"prepared"') + tables)
    shutil.copy(workshop.spec(base_image).with_suffix(".lock"), path.parent)
    envbuild("sign", path, home=workshop.home)
    return path


def with_step(folder, script):
    (folder / "step.sh").write_text(script)
    return folder


def records(home, sandbox):
    return [each for each in AuditLog(home.audit_log).read() if each.get("sandbox") == sandbox]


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


def test_run_prints_only_its_commands_output_and_a_stale_spec_gets_the_signed_steps(spec, tmp_path):
    signed = spec.read_text()
    spec.write_text(signed.replace("bash step.sh", "exit 9"))
    try:
        result = envbuild("run", spec, "--workspace", with_step(tmp_path, "echo noise >&2"), "--", "cat", input="mine")
    finally:
        spec.write_text(signed)
    assert result.stdout == "mine"
    assert "Preparing the sandbox (2/2): bash step.sh" in result.stderr
    assert "runs the 2 commands that the image was signed with" in result.stderr
    assert "noise" not in result.stderr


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


def test_a_step_that_never_ends_is_killed_and_leaves_no_guest(spec, tmp_path, monkeypatch, in_workshop):
    before, sandbox = qemus(), Sandbox.new_id()
    # The first step must not run out of time on a busy machine, so only the second gets the short limit.
    original = AuditLog.record

    def record(log, event, **fields):
        if event == "command":
            monkeypatch.setattr(limits, "PREPARE_SECONDS", 1)
        original(log, event, **fields)

    monkeypatch.setattr(AuditLog, "record", record)
    with pytest.raises(PrepareError, match="was killed after 1 second") as caught:
        Sandbox(spec, id=sandbox, workspace=with_step(tmp_path, "sleep 999"))
    assert (caught.value.command, caught.value.exit_code, caught.value.changes_id) == (STEPS[1], 124, None)
    assert qemus() <= before
    assert records(in_workshop, sandbox)[-1]["event"] == "stop"


def test_without_a_workspace_the_error_says_so_and_the_steps_can_be_skipped(spec, in_workshop):
    with pytest.raises(PrepareError, match="add --workspace") as caught:
        Sandbox(spec)
    assert "step.sh: No such file" in caught.value.output
    with Sandbox(spec, prepare=False) as box:
        assert box.run("test -e /tmp/first").exit_code == 1
    assert [each["steps"] for each in records(in_workshop, box.id) if each["event"] == "prepare-skipped"] == [2]


@pytest.mark.parametrize(("command", "number"), [("run", signal.SIGINT), ("mcp", signal.SIGTERM)])
def test_a_signal_during_a_step_ends_the_guest_and_keeps_the_work(spec, tmp_path, command, number):
    with serving(lambda _: Reply()) as server:
        with_step(tmp_path, f"echo half >made; curl -s {server.url}; sleep 999")
        argv = [ENVBUILD, command, spec, "--workspace", tmp_path, "--allow-host", server.address]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            eventually(lambda: server.requests or process.poll() is not None)
            (guest,) = qemus(process.pid)
            process.send_signal(number)
            said = process.communicate(timeout=300)[1]
    assert process.returncode == 128 + number, said
    assert not is_running(guest)
    (saved,) = [each for each in envbuild_json("changes") if each["workspace"] == str(tmp_path)]
    assert (saved["summary"], saved["state"]) == ("1 added", "complete")
    assert f"envbuild changes {saved['id']}" in said
