"""What every guest gets so that common tools work unconfigured: a `python` command, and an author for git.

They are put in place once, at the boot that a snapshot is made of, so they cost a start nothing and work with every
released image. They live in /run and come last, so whatever the image or the user sets up wins.
"""

from pathlib import Path

from envbuild_core import limits
from envbuild_core.text import printable
from envbuild_runtime.agent.channel import Channel
from envbuild_runtime.agent.process import Process
from envbuild_runtime.errors import GuestError

FOLDER = "/run/defaults"
PROGRAMS = f"{FOLDER}/bin"
GIT_CONFIG = f"{FOLDER}/gitconfig"


def script() -> str:
    return Path(__file__).with_name("defaults.sh").read_text()


def install(channel: Channel) -> None:
    argv = ["/bin/sh", "-c", script(), "envbuild", FOLDER]
    process = Process(channel, argv, env={"PATH": "/usr/bin:/bin"}, cwd="/", timeout=limits.ANSWER_SECONDS, user=0)
    _, complaint = process.communicate(limit=limits.MAX_REPLY_BYTES)
    if process.wait():
        raise GuestError(f"cannot set up the guest's defaults: {printable(complaint.decode(errors='replace')[:300])}")
