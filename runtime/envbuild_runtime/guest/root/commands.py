"""Starting a command. Each has a control group of its own, which no process of its tree can leave."""

import errno
import fcntl
import os
import struct
import termios

from . import privileges

GROUPS = "/sys/fs/cgroup/sandbox"


def write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


def resize(fd: int, size: list[int]) -> None:
    fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))


class Command:
    """`ends` are the agent's descriptors for stdin, stdout and stderr. A terminal has no stderr."""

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
        self.group = f"{GROUPS}/{number}"
        self.running = True
        self.kills: list[int] = []
        """The calls that wait for the whole tree to be gone."""
        self.ends: list[int] = []
        theirs: list[int] = []
        os.mkdir(self.group)
        try:
            self._connect(theirs, terminal)
            for fd in theirs:
                os.fchown(fd, user, -1)  # or /dev/stdout could not be opened
            self.pid = os.fork()
            if not self.pid:
                self._enter(theirs * 3 if terminal else theirs, argv, env, cwd, user, bool(terminal), inspect)
        except BaseException:
            for fd in self.ends:
                os.close(fd)
            os.rmdir(self.group)
            raise
        finally:
            for fd in theirs:
                os.close(fd)

    def signal(self, number: int) -> None:
        """Signal the process group, as a terminal would."""
        if self.running:
            try:
                os.killpg(self.pid, number)
            except ProcessLookupError:
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.signal(9)  # it may not have joined its control group yet
        write(f"{self.group}/cgroup.kill", "1")

    def remove(self) -> bool:
        """Drop the control group if the whole tree is gone, and say whether it is."""
        if self.running:
            return False
        try:
            os.rmdir(self.group)
        except OSError:
            return False
        return True

    def _connect(self, theirs: list[int], terminal: list[int] | None) -> None:
        if terminal:
            master, slave = os.openpty()
            theirs.append(slave)
            self.ends.append(master)
            self.ends.append(os.dup(master))
            resize(master, terminal)
            return
        for reader, writer in (theirs, self.ends), (self.ends, theirs), (self.ends, theirs):
            pipe = os.pipe()
            reader.append(pipe[0])
            writer.append(pipe[1])

    def _enter(
        self, stdio: list[int], argv: list[str], env: dict[str, str], cwd: str, user: int, terminal: bool, inspect: bool
    ) -> None:
        """Runs in the child, and never returns."""
        status, doing = 126, f"cannot start {argv[0]}"
        try:
            for target, fd in enumerate(stdio):
                os.dup2(fd, target)
            write(f"{self.group}/cgroup.procs", "0")
            os.setsid()
            if terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            privileges.become(user, inspect)
            doing = f"cannot enter {cwd}"
            os.chdir(cwd)
            status, doing = 127, argv[0]
            _execute(argv, env)
        except OSError as error:
            missing = status == 127 and error.errno == errno.ENOENT
            status = 127 if missing else 126
            os.write(2, os.fsencode(f"envbuild: {doing}: {'command not found' if missing else error.strerror}\n"))
        finally:
            os._exit(status)


def _execute(argv: list[str], env: dict[str, str]) -> None:
    """Find and run a program as a shell does."""
    name = argv[0]
    failure: OSError = FileNotFoundError(errno.ENOENT, "")
    for path in [name] if "/" in name else [f"{folder or '.'}/{name}" for folder in env.get("PATH", "").split(":")]:
        if os.access(path, os.F_OK):
            try:
                os.execve(path, argv, env)
            except OSError as error:
                if error.errno == errno.ENOEXEC:
                    os.execve("/bin/sh", ["sh", path, *argv[1:]], env)
                failure = error
    raise failure
