"""Running the installed `envbuild` command as a user does."""

import json
import os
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
    """A home and a folder of specs. Each spec is locked, built and signed once, with the home's own key."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self._signed = set()

    def spec(self, name):
        return self.folder / "specs" / name / "envbuild.toml"

    def image(self, name, spec, files=None):
        """Sign the image `name` from the text `spec`, with `files` (path: text) beside it, and give its name."""
        if name not in self._signed:
            folder = self.spec(name).parent
            with locked(self.folder / f"{name}.lock"):
                for path, content in {"envbuild.toml": spec, **(files or {})}.items():
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_text(content)
                envbuild("lock", home=self.home, cwd=folder)
                envbuild("sign", home=self.home, cwd=folder)
            self._signed.add(name)
        return name

    def example(self, name):
        """The same for a spec in `envs/`."""
        return self.image(name, (ROOT / "envs" / f"{name}.toml").read_text())
