"""`envbuild run` as a shell sees it: streams, exit statuses, signals and terminals."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time
from pathlib import Path

import pytest
from support.commands import ENVBUILD, envbuild, envbuild_json

pytestmark = pytest.mark.usefixtures("in_workshop", "base_image")


def start(script, *options):
    """A run whose script has printed its first line."""
    command = [ENVBUILD, "run", "base", *map(str, options), "--", "bash", "-c", script]
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background test run would ignore it
    )
    assert process.stdout.readline(), process.stderr.read()
    return process


def descendants(pid):
    children = [int(n) for path in Path(f"/proc/{pid}/task").glob("*/children") for n in path.read_text().split()]
    return children + [grandchild for child in children for grandchild in descendants(child)]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_streams_and_the_exit_status_are_the_guests():
    data = os.urandom(3 << 20)
    script = "cat; echo oops >&2; exit 7"
    result = envbuild("run", "base", "--", "sh", "-c", script, input=data, text=False, status=7)
    assert result.stdout == data
    assert result.stderr.endswith(b"oops\n")


def test_input_and_output_flow_while_the_command_runs():
    with start("echo ready; while read -r word; do echo got $word; done") as process:
        process.stdin.write(b"one\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"got one\n"
        process.stdin.close()
        assert process.wait() == 0


def test_no_command_gives_a_shell_with_the_variables_that_were_given():
    result = envbuild("run", "base", "--env", "A=b=c", input='echo "$A $LEAK $PWD"', env={"LEAK": "from the host"})
    assert result.stdout == "b=c  /workspace\n"


def test_a_timeout_exits_with_124_and_saves_the_changes(tmp_path):
    (project := tmp_path / "project").mkdir()
    options = ("--workspace", project, "--timeout", 10, "--report", tmp_path / "report.json", "--label", "job=7")
    result = envbuild("run", "base", *options, "--", "sh", "-c", "echo work > notes; echo early; sleep 999", status=124)
    report = json.loads((tmp_path / "report.json").read_text())
    assert result.stdout == "early\n"
    assert (report["verdict"]["admitted"], report["timed_out"], report["exit_status"]) == (True, True, 124)
    assert list(project.iterdir()) == []
    envbuild("apply", report["changes"])
    assert (project / "notes").read_text() == "work\n"

    records = [
        json.loads(line) for line in envbuild("log", "--sandbox", report["sandbox"], "--json").stdout.splitlines()
    ]
    assert {"admission", "start", "command", "stop", "apply"} <= {record["event"] for record in records}
    (command,) = [record for record in records if record["event"] == "command"]
    assert (command["arguments"][0], command["exit_status"], command["labels"]) == ("sh", 124, {"job": "7"})
    assert command["image"] == report["verdict"]["image"]
    assert command["accelerator"] in ("kvm", "tcg")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_reaches_the_command_and_the_changes_are_saved(tmp_path, number, status):
    (project := tmp_path / "project").mkdir()
    options = ("--workspace", project, "--report", tmp_path / "report.json")
    with start("echo work > notes; echo ready; exec sleep 999", *options) as process:
        process.send_signal(number)
        assert process.wait() == status
    changes = json.loads((tmp_path / "report.json").read_text())["changes"]
    assert [file["path"] for file in envbuild_json("changes", changes)["files"]] == ["notes"]
    envbuild("changes", changes, "--discard")


def test_a_command_that_ignores_ctrl_c_is_killed():
    with start("trap '' INT; echo ready; sleep 999") as process:
        process.send_signal(signal.SIGINT)
        assert process.wait() == 128 + signal.SIGKILL


def test_no_qemu_outlives_kill_9():
    with start("echo ready; sleep 999") as process:
        family = descendants(process.pid)
        assert any("qemu" in Path(f"/proc/{pid}/comm").read_text() for pid in family)
        process.kill()
    deadline = time.monotonic() + 60
    while any(map(alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(alive, family))


def test_a_closed_pipe_ends_the_command_quietly():
    with start("yes") as process:
        process.stdout.close()
        assert process.wait() == 128 + signal.SIGPIPE
        assert b"error" not in process.stderr.read().lower()


def test_apply_and_drift(tmp_path):
    script = "import pickle, collections; pickle.dump(collections.OrderedDict(a=[1.5] * 50), open('fit.bin', 'wb'))"
    result = envbuild("run", "base", "--workspace", tmp_path, "--apply", "--drift", "--", "python3", "-c", script)
    assert (tmp_path / "fit.bin").exists()
    assert "1 model added, as reported by the guest" in result.stderr
    assert "added /workspace/fit.bin pickle" in result.stderr


def test_a_terminal_is_real_and_follows_the_window():
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    modes = termios.tcgetattr(theirs)
    process = subprocess.Popen(
        ["setsid", "--ctty", ENVBUILD, "run", "base"], stdin=theirs, stdout=theirs, stderr=theirs
    )

    def until(expected, typing=b""):
        seen, deadline = b"", time.monotonic() + 120
        while expected not in seen:
            assert time.monotonic() < deadline, seen
            os.write(ours, typing)
            while expected not in seen and select.select([ours], [], [], 2)[0]:
                seen += os.read(ours, 4096)

    try:
        until(b"$ ")
        until(b"30 100", b"stty size\n")
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 41, 133, 0, 0))
        until(b"41 133", b"stty size\n")
        os.write(ours, b"exit 9\n")
        assert process.wait(120) == 9
        assert termios.tcgetattr(theirs) == modes
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bsae"], "did you mean `base`?"),
        (["base", "echo", "hi"], "after --"),
        (["base", "--memory", "lots"], "not a size"),
        (["base", "--cpus", "0"], "more than 0"),
        (["base", "--env", "TOKEN"], "K=V"),
        (["base", "--apply"], "--workspace"),
        (["base", "--workspace", "/absent"], "not a folder"),
        (["base", "--allow-host", "https://example.com"], "not a host pattern"),
    ],
)
def test_its_own_failures_exit_with_125(arguments, message):
    assert message in envbuild("run", *arguments, env={"COLUMNS": "300"}, status=125).stderr


@pytest.mark.parametrize(
    "option", [["--memory", "3GiB"], ["--allow-host", "localhost:8080"], ["--secret", "KEY@localhost:8443"]]
)
def test_the_policy_caps_the_flags(in_workshop, tmp_path, option):
    (key,) = in_workshop.keys.glob("*.pub")
    (tmp_path / "policy.toml").write_text(
        f'[[signers]]\nkey = "{key}"\n[sandbox]\nmax_memory = "2GiB"\nallow_hosts = []'
    )
    result = envbuild("run", "base", "--policy", tmp_path / "policy.toml", *option, env={"KEY": "value"}, status=125)
    assert "sandbox-denied: " in result.stderr
