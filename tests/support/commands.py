"""Running the installed `envbuild` command as a user does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from envbuild_core.files import locked

ROOT = Path(__file__).parents[2]
ENVBUILD = str(Path(sys.executable).with_name("envbuild"))


def envbuild(*args, home=None, cwd=None, env=None, input=None, status=0, text=True, timeout=1800):
    """Run a command and check its exit status, unless `status` is None. It must never end in a traceback."""
    result = subprocess.run(
        [ENVBUILD, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **({"ENVBUILD_HOME": str(home)} if home else {}), **(env or {})},
        input=input,
        stdin=subprocess.DEVNULL if input is None else None,
        capture_output=True,
        text=text,
        timeout=timeout,
    )
    stderr = result.stderr if text else result.stderr.decode(errors="replace")
    assert 'bin/envbuild", line' not in stderr, stderr
    assert status in (None, result.returncode), f"exit {result.returncode}\n{result.stdout[-2000:]}\n{stderr[-4000:]}"
    return result


def envbuild_json(*args, **options):
    return json.loads(envbuild(*args, "--json", **options).stdout)


class Workshop:
    """A home with the examples in `envs/`. Each is locked, built and signed once a run, with the home's own key."""

    def __init__(self, folder, signed):
        """`signed` is a folder for this run alone, in which its processes note what they have done."""
        self.folder, self.home, self._signed = folder, folder / "home", signed

    def spec(self, name):
        return self.folder / "specs" / name / "envbuild.toml"

    def example(self, name):
        """Give the image's name, once it is signed."""
        with locked(self._signed / f"{name}.lock"):
            if not (self._signed / name).exists():
                self.spec(name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / "envs" / f"{name}.toml", self.spec(name))
                for command in ("lock", "sign"):
                    envbuild(command, self.spec(name), home=self.home)
                (self._signed / name).touch()
        return name
