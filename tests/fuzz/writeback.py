"""Fuzzes write-back with a guest that lies. Run it as `python tests/fuzz/writeback.py -max_total_time=120`.

It needs atheris. tests/runtime/workspace/test_lying_guest.py runs the same checks on seeded input.
"""

import logging
import os
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

if __name__ == "__main__":
    import atheris

    sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["envbuild_runtime"]) if __name__ == "__main__" else nullcontext():
    from support.workspaces import LyingMachine, Session, snapshot, write

    from envbuild_core.errors import EnvbuildError
    from envbuild_core.home import Home
    from envbuild_runtime.workspace.changes import (
        patch,  # noqa: F401
        saved,
    )

NAMES = [b"a", b"d", b"out", b"up", b"..", b".", b"", b".git", b".GIT", b"HEAD", b"objects", b"refs", b"commondir"]
NAMES += [b".gitignore", b".envrc", b"\x1b[2J", b"\xff", b"outside", b"hooks"]
HOST = {
    "a": "1\n",
    "d/a": "1\n",
    "out": ("link", "../outside"),
    "d/up": ("link", ".."),
    ".git/hooks/a": "",
    ".env": "1",
}


def check(files, **answers):
    """Check that whatever the guest claims ends in a result or an `EnvbuildError`, and breaks no write-back rule."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        home, host = Home.at(root / "home"), write(root / "world/host", HOST)
        write(root / "world/outside", {"a": "1\n"})
        before = snapshot(root / "world")
        with suppress(EnvbuildError):
            changes = Session(host, LyingMachine(files, **answers), home).collect()
            changes.save()
            changes = saved.find(changes.id, home)
            changes.patch.encode()
            changes.apply(skip_conflicts=True)
        after = snapshot(root / "world")
        for path in before.keys() | after.keys():
            if before.get(path) != after.get(path):
                names = path.lower().split("/")
                assert names[0] == "host", path
                assert not {".git", ".envrc", ".env"} & set(names), path
                assert "\x1b" not in path, path
                assert ".envbuild-" not in path, path
                target = Path(os.path.realpath(root / "world" / path))
                assert target.is_relative_to(host), path
                assert not target.is_relative_to(host / ".git"), path
        for _, folders, names in os.walk(host):
            assert not ("HEAD" in names and ("commondir" in names or {"objects", "refs"} <= set(folders)))


def fuzz(data):
    """Turn the fuzzer's bytes into a guest's claims, and check them."""
    source = atheris.FuzzedDataProvider(data)

    def raw():
        return source.ConsumeBytes(source.ConsumeIntInRange(0, 60))

    def path():
        names = range(source.ConsumeIntInRange(1, 4))
        return b"/".join(source.PickValueInList(NAMES) if source.ConsumeIntInRange(0, 7) else raw() for _ in names)

    answers = {task: raw() for task in ("list", "fetch", "history", "trace") if source.ConsumeIntInRange(0, 9) == 9}
    count = range(source.ConsumeIntInRange(0, 8))
    check({path(): os.fsdecode(path()) if source.ConsumeBool() else raw() for _ in count}, **answers)


if __name__ == "__main__":
    logging.disable()
    atheris.Setup(sys.argv, fuzz)
    atheris.Fuzz()
