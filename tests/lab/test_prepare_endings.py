"""`[sandbox] prepare` with a stale spec, no workspace, a step that never ends, and signals."""

import signal
import subprocess

import pytest
from support.commands import ENVBUILD, envbuild, envbuild_json
from support.guests import eventually, is_running, qemus
from support.prepared import STEPS, records, sign_prepared, with_step
from support.servers.registry import Reply, serving

from envbuild import PrepareError, Sandbox
from envbuild_core import limits
from envbuild_core.audit.log import AuditLog

pytestmark = pytest.mark.usefixtures("in_workshop")


@pytest.fixture(scope="module")
def spec(workshop, base_image, tmp_path_factory):
    return sign_prepared(workshop, base_image, tmp_path_factory.mktemp("prepared"))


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
