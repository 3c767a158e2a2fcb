"""What every command shares: help, completion, colour, pipes and mistakes."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from support.commands import ENVBUILD, envbuild
from support.samples.images import SMALL_ROOT, write_tree
from support.surface import commands


def on_a_terminal(*arguments, **variables):
    """Run a command on a pseudo-terminal, with more environment variables, and return all that it shows."""
    master, slave = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    with subprocess.Popen([ENVBUILD, *arguments], env=environment, stdin=slave, stdout=slave, stderr=slave):
        os.close(slave)
        shown = b""
        with suppress(OSError):
            while data := os.read(master, 65536):
                shown += data
    os.close(master)
    return shown.decode()


def test_every_commands_help_has_an_example_of_it():
    for name, command in commands().items():
        assert name in command.help.partition("```")[2], name
    assert "envbuild lock --upgrade-package pandas" in envbuild("lock", "--help").stdout


@pytest.mark.parametrize(("typed", "offered"), [("ver", ["verify"]), ("run --allow", ["--allow-read", "--allow-host"])])
def test_the_shell_completes_commands_and_flags(typed, offered):
    asking = {"COMP_WORDS": f"envbuild {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert envbuild(env={"_ENVBUILD_COMPLETE": "complete_bash", **asking}).stdout.split() == offered


def test_colour_is_used_only_on_a_terminal_without_no_color():
    assert "\x1b[" in on_a_terminal("verify", "absent")
    assert on_a_terminal("verify", "absent", NO_COLOR="1").startswith("error: the store has no image")
    assert "\x1b[" not in envbuild("verify", "absent", status=2).stderr


def test_a_closed_pipe_ends_a_command_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([ENVBUILD, "scan", write_tree(tmp_path, SMALL_ROOT)], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr.decode().splitlines()[1:] == []
    assert result.returncode == 141


def test_a_mistyped_command_gets_a_suggestion():
    assert "'verify'" in envbuild("verfy", status=2).stderr


# Runs the command line as if on a Mac: the platform has another name, and Python lacks its Linux-only functions.
# Starting a process, connecting a socket or reading /proc ends it with status 99.
ELSEWHERE = """
import fcntl, os, platform, select, sys
for module, starts in ((os, ("memfd", "MFD_", "copy_file_range", "O_TMPFILE", "sched_", "pipe2")), (select, ("epoll",)),
                       (fcntl, ("F_SEAL", "F_ADD_SEALS", "F_SETPIPE"))):
    for name in [name for name in dir(module) if name.startswith(starts)]:
        delattr(module, name)
os.process_cpu_count = os.cpu_count
platform.machine, platform.system = lambda: "arm64", lambda: "Darwin"
def forbid(event, arguments):
    if event in ("subprocess.Popen", "socket.connect") or (event == "open" and str(arguments[0]).startswith("/proc")):
        os._exit(99)
sys.addaudithook(forbid)
from envbuild.cli import main
main()
"""


def test_auditing_works_on_any_platform_and_run_says_that_it_needs_linux(host, home, tmp_path):
    def elsewhere(*arguments, status=0):
        command = [sys.executable, "-c", ELSEWHERE, *map(str, arguments)]
        result = subprocess.run(command, env={**os.environ, "PATH": ""}, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    image = host.signed()
    assert "admitted small" in elsewhere("verify", image, "--deep", "--html", tmp_path / "report.html")
    assert "pkg:pypi/idna@3.6" in elsewhere("sbom", image)
    assert "admitted" in elsewhere("log", "--file", home.audit_log)
    assert "only on x86-64 Linux, and this is Darwin on arm64" in elsewhere("run", image, status=125)
