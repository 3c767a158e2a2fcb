"""Starts and kills commands.

Each command has a control group (cgroup) of its own. Its descendants cannot leave that group, so they can all be found
and killed, even those that have detached themselves.
"""

import errno
import fcntl
import os
import struct
import termios

from . import privileges

CGROUP_ROOT = "/sys/fs/cgroup/sandbox"


def write(path: str, text: str) -> None:
    """Write `text` to an existing file with a single system call, as the files in /proc and /sys require."""
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


def resize(fd: int, size: list[int]) -> None:
    """Set a terminal's size to `[rows, columns]`."""
    fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))


class SpawnedCommand:
    """A command and its control group. Creating it forks the process, with the arguments of the `spawn` call."""

    def __init__(
        self,
        number: int,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        user: int,
        terminal: list[int] | None,
        inspect: bool,
    ) -> None:
        self.cgroup = f"{CGROUP_ROOT}/{number}"
        self.running = True
        """Whether the first process still runs. Its descendants may outlive it."""
        self.kill_calls: list[int] = []
        """The numbers of the `kill` calls that wait for the command and its descendants to be gone."""
        self.agent_fds: list[int] = []
        """The agent's descriptors for the command's stdin, its stdout and, unless it has a terminal, its stderr."""
        child_fds: list[int] = []
        os.mkdir(self.cgroup)
        try:
            self._open_stdio(child_fds, terminal)
            for fd in child_fds:
                os.fchown(fd, user, -1)  # Otherwise the command could not open /dev/stdout.
            self.pid = os.fork()
            if not self.pid:
                stdio = [child_fds[0]] * 3 if terminal else child_fds
                self._run_in_child(stdio, argv, env, cwd, user, bool(terminal), inspect)
        except BaseException:
            for fd in self.agent_fds:
                os.close(fd)
            os.rmdir(self.cgroup)
            raise
        finally:
            for fd in child_fds:
                os.close(fd)

    def signal(self, number: int) -> None:
        """Signal the process group, as a terminal would."""
        if self.running:
            try:
                os.killpg(self.pid, number)
            except ProcessLookupError:  # The child has not made its process group yet.
                os.kill(self.pid, number)

    def kill(self) -> None:
        """Send SIGKILL to the command and all its descendants."""
        self.signal(9)  # The first process may not have joined its control group yet.
        write(f"{self.cgroup}/cgroup.kill", "1")

    def remove_cgroup(self) -> bool:
        """Remove the control group if no process is left in it, and return whether it was removed."""
        if self.running:
            return False
        try:
            os.rmdir(self.cgroup)
        except OSError:
            return False
        return True

    def _open_stdio(self, child_fds: list[int], terminal: list[int] | None) -> None:
        """Open a terminal or three pipes. Each descriptor is listed at once, so that a later failure can close it."""
        if terminal:
            master, slave = os.openpty()
            child_fds.append(slave)
            self.agent_fds.append(master)
            self.agent_fds.append(os.dup(master))
            resize(master, terminal)
            return
        read_fd, write_fd = os.pipe()
        child_fds.append(read_fd)
        self.agent_fds.append(write_fd)
        for _ in ("stdout", "stderr"):
            read_fd, write_fd = os.pipe()
            self.agent_fds.append(read_fd)
            child_fds.append(write_fd)

    def _run_in_child(
        self, stdio: list[int], argv: list[str], env: dict[str, str], cwd: str, user: int, terminal: bool, inspect: bool
    ) -> None:
        """Turn the forked child into the command. This never returns.

        As a shell does, it exits with 127 if there is no such program, and with 126 after any other failure.
        """
        status, error_prefix = 126, f"cannot start {argv[0]}"
        try:
            for target, fd in enumerate(stdio):
                os.dup2(fd, target)
            write(f"{self.cgroup}/cgroup.procs", "0")
            os.setsid()
            if terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            privileges.become(user, inspect)
            error_prefix = f"cannot enter {cwd}"
            os.chdir(cwd)
            status, error_prefix = 127, argv[0]
            _execute(argv, env)
        except OSError as error:
            missing = status == 127 and error.errno == errno.ENOENT
            status = 127 if missing else 126
            reason = "command not found" if missing else error.strerror
            os.write(2, os.fsencode(f"envbuild: {error_prefix}: {reason}\n"))
        finally:
            os._exit(status)


def _execute(argv: list[str], env: dict[str, str]) -> None:
    """Find and run a program as a shell does, which includes giving a script with no `#!` line to /bin/sh."""
    name = argv[0]
    failure: OSError = FileNotFoundError(errno.ENOENT, "")
    candidates = [name] if "/" in name else [f"{folder or '.'}/{name}" for folder in env.get("PATH", "").split(":")]
    for path in candidates:
        if os.access(path, os.F_OK):
            try:
                os.execve(path, argv, env)
            except OSError as error:
                if error.errno == errno.ENOEXEC:
                    os.execve("/bin/sh", ["sh", path, *argv[1:]], env)
                failure = error
    raise failure
