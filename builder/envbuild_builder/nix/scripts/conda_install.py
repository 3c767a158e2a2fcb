"""Install unpacked conda packages into the environment. This runs inside the root, where the prefix has its real path.

Usage: conda_install.py ATTRIBUTES FOLDER CORES

ATTRIBUTES is the step's JSON file. The Nth of its `packages` has been unpacked into FOLDER/N, and its `presets` are
variables that activation starts with. The results are the environment, and the files FOLDER/variables and
FOLDER/profile, which conda.sh describes.

Neither conda nor py-rattler can run here, because the build has only Debian's Python. Their records would also hold
the mirror's address and the cache's path, which must not reach the image.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envbuild_builder.nix.scripts.conda_link import UnpackedPackage
else:  # In the build, that file is beside this one.
    from conda_link import UnpackedPackage

EPOCH = int(os.environ["SOURCE_DATE_EPOCH"])
ACTIVATED = ("/bin/bash", str(Path(__file__).with_name("conda_activate.sh")))
RECORDED_KEYS = ("name", "version", "build", "build_number", "depends", "constrains", "license", "noarch", "timestamp")
SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL")
BATCH = 96


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """End the step with an error that names a package, if the block finds that the package is malformed."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        sys.exit(f"envbuild: the conda package {name} cannot be installed: {error}")


def in_dependency_order(packages: dict[str, UnpackedPackage]) -> list[UnpackedPackage]:
    """Return each package after those that it depends on. In a cycle, the order of names decides."""
    ordered: list[UnpackedPackage] = []
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name in packages and name not in seen:
            seen.add(name)
            for spec in sorted(packages[name].index.get("depends", [])):
                if needed := re.match(r"[\w.-]+", spec):
                    visit(needed[0])
            ordered.append(packages[name])

    for name in sorted(packages):
        visit(name)
    return ordered


def site_packages_of(python: UnpackedPackage) -> str:
    """Return the folder in which the package `python` looks for other packages, relative to the prefix."""
    short_version = ".".join(python.index["version"].split(".")[:2])
    return str(python.index.get("python_site_packages_path") or f"lib/python{short_version}/site-packages")


def files_under(top: Path) -> list[Path]:
    """Return every file and link under a folder, in sorted order."""
    found = (Path(folder, name) for folder, folders, files in os.walk(top) for name in (*folders, *files))
    return sorted(path for path in found if path.is_symlink() or path.is_file())


class CondaPrefix:
    """The environment that is being installed, and the package that owns each of its files."""

    def __init__(self, guest: dict[str, Any], presets: dict[str, str]) -> None:
        self._presets = presets
        self.path = Path(guest["conda"])
        self.owners: dict[Path, UnpackedPackage] = {}
        # Activation scripts put these values into their variables, so they are those of a command in the sandbox.
        self._base = {**os.environ, "HOME": guest["home"], "USER": guest["userName"], "PYTHONDONTWRITEBYTECODE": "1"}

    def run_link_script(self, package: UnpackedPackage) -> None:
        """Run a package's post-link script, if it has one. The package owns the files that the script makes."""
        if (self.path / f"bin/.{package.name}-pre-link.sh").exists():
            raise ValueError("it has a pre-link script, which conda has deprecated, so ask for a newer version of it")
        script, messages = self.path / f"bin/.{package.name}-post-link.sh", self.path / ".messages.txt"
        if not script.exists():
            return
        variables = {
            "PREFIX": str(self.path),
            "PKG_NAME": package.name,
            "PKG_VERSION": package.index["version"],
            "PKG_BUILDNUM": str(package.index.get("build_number", 0)),
        }
        command = [*ACTIVATED, "/bin/bash", str(script)]
        status = subprocess.call(command, env=self._before_scripts() | variables, cwd=script.parent)
        if messages.exists():
            sys.stderr.write(messages.read_text(errors="replace"))
            messages.unlink()
        if status:
            raise ValueError(
                f"its link script ended with status {status}. Scripts run with no network, "
                "so ask for another version of it, or add what it needs to the spec"
            )
        for path in files_under(self.path):
            self.owners.setdefault(path, package)

    def activate(self) -> dict[str, str]:
        """Return the variables that activating the environment sets or changes."""
        result = subprocess.run([*ACTIVATED, "/usr/bin/env", "-0"], env=self._before_scripts(), stdout=subprocess.PIPE)
        if result.returncode or not result.stdout:
            sys.exit("envbuild: a conda package's activation script ended the shell; its last words follow")
        variables = dict(os.fsdecode(entry).split("=", 1) for entry in result.stdout.split(b"\0")[:-1])
        return {
            name: value
            for name, value in sorted(variables.items())
            # The backups are only for `conda deactivate`, and bash exports functions under names with a `%`.
            if self._base.get(name) != value and name not in SHELL_VARIABLES and not name.startswith("CONDA_BACKUP_")
            if name.isidentifier()
        }

    def _before_scripts(self) -> dict[str, str]:
        """Return the variables that activation scripts start with, including those that packages declare as JSON."""
        variables = self._base | self._presets | {"CONDA_PREFIX": str(self.path)}
        for file in sorted(self.path.glob("etc/conda/env_vars.d/*")):
            with blaming(self.owners[file].name if file in self.owners else file.name):
                variables |= {name: str(value) for name, value in json.loads(file.read_bytes()).items()}
        return variables

    def compile_bytecode(self, site_packages: Path, cores: int) -> None:
        """Give every Python module bytecode that is valid for the time that files have in the image."""
        files = [path for path in files_under(site_packages.parent) if not path.is_symlink()]
        for path in files:
            if path.suffix == ".pyc" and path.parent.name == "__pycache__":
                self._restamp(path)
            elif path.suffix == ".py":
                os.utime(path, (EPOCH, EPOCH))
        sources = [path for path in files if path.suffix == ".py"]
        # With SOURCE_DATE_EPOCH, bytecode is checked by hash, which makes every import read the source.
        variables = {name: value for name, value in self._base.items() if name != "SOURCE_DATE_EPOCH"}

        def compile_batch(batch: list[Path]) -> None:
            command = [str(self.path / "bin/python"), "-S", "-W", "ignore", "-m", "compileall", "-qq", "-i", "-"]
            # A file that does not compile is skipped, as it is by conda, so the status says nothing.
            subprocess.run(command, input=b"\n".join(map(bytes, batch)), env=variables, stdout=subprocess.DEVNULL)

        # Bytecode can depend on what its process loaded before. So the standard library, which the compiler itself
        # imports, is finished first, and the other batches are the same on any number of cores.
        compile_batch([path for path in sources if not path.is_relative_to(site_packages)])
        others = [path for path in sources if path.is_relative_to(site_packages)]
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(compile_batch, (others[start : start + BATCH] for start in range(0, len(others), BATCH))))

    def _restamp(self, cache: Path) -> None:
        """Put the image's time into the header of a package's own bytecode, or remove it if its source was changed."""
        source = cache.parent.with_name(cache.name.partition(".")[0] + ".py")
        if source not in self.owners or not source.is_file():
            return
        with cache.open("r+b") as file:
            header = file.read(16)
            is_by_hash = header[4:8] != bytes(4)
            has_same_size = int.from_bytes(header[12:], "little") == source.stat().st_size
            owner = self.owners[source]
            if owner is not self.owners.get(cache) or source in owner.relocated or not (is_by_hash or has_same_size):
                cache.unlink()
            elif not is_by_hash:
                file.seek(8)
                file.write(EPOCH.to_bytes(4, "little"))

    def write_records(self, packages: list[UnpackedPackage]) -> None:
        """Write each package's record in conda-meta, with the hashes that its files have now."""
        entries: dict[str, list[dict[str, object]]] = {package.name: [] for package in packages}
        for path, package in sorted(self.owners.items()):
            entry: dict[str, object] = {"_path": str(path.relative_to(self.path))}
            if path.is_symlink():
                entries[package.name].append(entry | {"path_type": "softlink"})
            elif path.is_file():
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                entries[package.name].append(entry | {"path_type": "hardlink", "sha256_in_prefix": digest})
        (self.path / "conda-meta").mkdir(exist_ok=True)
        for package in packages:
            subdir, _, filename = package.locked["path"].rpartition("/")
            record = {key: package.index[key] for key in RECORDED_KEYS if key in package.index}
            record |= {key: package.locked[key] for key in ("sha256", "size")}
            record |= {"channel": package.locked["registry"], "subdir": subdir, "fn": filename}
            record["files"] = [entry["_path"] for entry in entries[package.name]]
            record["paths_data"] = {"paths_version": 1, "paths": entries[package.name]}
            stem = filename.removesuffix(".conda").removesuffix(".tar.bz2")
            (self.path / f"conda-meta/{stem}.json").write_text(json.dumps(record, sort_keys=True) + "\n")


def main() -> None:
    """Link every package, run the link scripts, compile bytecode, and record the result."""
    step, folder = json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2])
    packages = {}
    for number, locked in enumerate(step["packages"]):
        with blaming(locked["name"]):
            packages[locked["name"]] = UnpackedPackage(folder / str(number), locked)
    ordered = in_dependency_order(packages)
    site_packages = site_packages_of(packages["python"]) if "python" in packages else None

    prefix = CondaPrefix(step["guest"], step["presets"])
    prefix.path.mkdir(parents=True, exist_ok=True)
    for package in ordered:
        with blaming(package.name):
            prefix.owners |= dict.fromkeys(package.link(prefix.path, site_packages), package)
    for package in ordered:
        with blaming(package.name):
            prefix.run_link_script(package)
    variables = prefix.activate()
    if site_packages:
        with blaming("python"):
            prefix.compile_bytecode(prefix.path / site_packages, int(sys.argv[3]))
    prefix.write_records(ordered)

    (folder / "profile").write_text(f"PATH={shlex.quote(variables.get('PATH', os.environ['PATH']))}\n")
    if "PATH" in variables:  # This replaces the whole of the PATH that the sandbox would give a command.
        variables["PATH"] += f":{step['guest']['defaultPrograms']}"
    (folder / "variables").write_bytes(os.fsencode("".join(f"{name}={value}\0" for name, value in variables.items())))


main()
