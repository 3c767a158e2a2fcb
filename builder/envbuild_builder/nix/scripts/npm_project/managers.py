"""How each package manager is made to install a lock exactly, and how it is run in the sandbox afterwards."""

import json
import os
import re
import subprocess
import sys
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple

from envbuild_builder.nix.scripts.npm_project.lifecycle import ADVICE, read_manifest

UNORDERED_LISTS = ("pendingBuilds", "skipped", "ignoredBuilds")
"""The lists in pnpm's record whose order depends on which download finished first."""


class Installation(NamedTuple):
    """What a manager is to do."""

    folder: Path
    """The project's folder, which holds the lock."""
    home: Path
    """The home of the sandbox's user. Managers record paths in it, which must be right when they run again."""
    tools: Path
    """The folder of the managers' packages."""
    version: str
    registry: str
    scripted: set[tuple[str, str]]
    """The names and versions of the packages whose install scripts run."""


class PackageManager:
    """The steps that every manager has."""

    name = ""

    def __init__(self, job: Installation) -> None:
        self.job = job
        self.major = int(job.version.partition(".")[0])

    def commands(self) -> dict[str, list[str]]:
        """Return what each of its commands runs."""
        raise NotImplementedError

    def variables(self) -> dict[str, str]:
        """Return the variables that keep it from replacing itself, reinstalling or reporting home."""
        return {}

    def install(self) -> None:
        """Install the locked packages, with no scripts."""
        raise NotImplementedError

    def tidy(self) -> None:
        """Remove from its records the registry's address, the time, and any order that depends on chance."""

    def kept(self) -> list[Path]:
        """Return what the image needs outside the project's folder."""
        return []

    def run(self, arguments: list[str], variables: dict[str, str], failure: str = "") -> None:
        """Run the manager in the project's folder, and end the build if it fails."""
        environment = {**os.environ, "HOME": str(self.job.home), "CI": "true", "NO_COLOR": "1", **variables}
        command = [f"/usr/local/bin/{self.name}", *arguments]
        if subprocess.run(command, cwd=self.job.folder, env=environment, check=False).returncode:
            advice = f"Run `{self.name} install` in the project, and then `envbuild lock`"
            usual = f"{self.name} {self.job.version} cannot install the project's lock as it is. {advice}"
            sys.exit(f"envbuild: {failure or usual}")

    def scripts_of(self, package: str) -> dict[str, list[str]]:
        """Return the commands of a manager that is written in JavaScript."""
        folder = self.job.tools / package
        listed = json.loads((folder / "package.json").read_bytes())["bin"]
        return {name: ["node", str(folder / path)] for name, path in listed.items()}


class Pnpm(PackageManager):
    """pnpm, which is a native program from version 12."""

    name = "pnpm"

    def commands(self) -> dict[str, list[str]]:
        """Return `pnpm`, `pnpx` and their short forms."""
        commands = self.scripts_of("pnpm")
        for program in self.job.tools.glob("@pnpm/exe.*/pnpm"):
            commands = {name: [str(program), "dlx"] if name.endswith("x") else [str(program)] for name in commands}
        return commands

    def variables(self) -> dict[str, str]:
        """Turn off switching versions, the check before each script, and the check for updates."""
        settings = {"update_notifier": "false", "verify_deps_before_run": "false"}
        if self.major < 11:
            return self._as_variables(settings | {"manage_package_manager_versions": "false"})
        return self._as_variables(settings | {"pm_on_fail": "ignore", "runtime_on_fail": "ignore"})

    def _as_variables(self, settings: dict[str, str]) -> dict[str, str]:
        prefix = "npm_config_" if self.major < 11 else "pnpm_config_"
        return {prefix + name: value for name, value in settings.items()}

    def install(self) -> None:
        """Install. The lock's age and provenance need a real registry to check, and its maker has done that."""
        settings = {
            "registry": self.job.registry,
            "fetch_retries": "0",
            "minimum_release_age": "0",
            "trust_lockfile": "true",
            # A script must not write through a hard link into another package's file.
            "package_import_method": "copy" if self.job.scripted else "hardlink",
        }
        options = ["--frozen-lockfile", "--ignore-scripts", "--ignore-pnpmfile", "--reporter=append-only"]
        self.run(["install", *options], self._as_variables(settings))

    def tidy(self) -> None:
        """Tidy `.modules.yaml`, which later versions write as JSON."""
        modules = self.job.folder / "node_modules"
        for state in modules.glob(".pnpm-workspace-state*.json"):
            state.unlink()
        if not (record := modules / ".modules.yaml").exists():
            return
        text, time = record.read_text(), formatdate(int(os.environ["SOURCE_DATE_EPOCH"]), usegmt=True)
        if text.startswith("{"):
            values = json.loads(text) | {"prunedAt": time}
            values.pop("registries", None)
            values |= {key: sorted(values[key]) for key in UNORDERED_LISTS if key in values}
            text = json.dumps(values, indent=2, sort_keys=True)
        else:
            text = re.sub(r"(?m)^registries:\n(  .*\n)*", "", re.sub(r"(?m)^prunedAt: .*", f"prunedAt: {time}", text))
            lists = rf"(?m)^((?:{'|'.join(UNORDERED_LISTS)}):\n)((?:  - .*\n(?:    .*\n)*)+)"
            text = re.sub(lists, lambda found: found[1] + "".join(sorted(re.split(r"(?m)^(?=  - )", found[2]))), text)
        record.write_text(text)


class YarnClassic(PackageManager):
    """Yarn 1."""

    name = "yarn"

    def commands(self) -> dict[str, list[str]]:
        """Return `yarn` and `yarnpkg`."""
        return self.scripts_of("yarn")

    def variables(self) -> dict[str, str]:
        """Ignore a committed release, and `engines`, of which `envbuild lock` has warned."""
        return {"YARN_IGNORE_PATH": "1", "YARN_IGNORE_ENGINES": "true", "YARN_DISABLE_SELF_UPDATE_CHECK": "true"}

    def install(self) -> None:
        """Install. The hashes were checked when the tarballs were locked, and the placeholders do not have them."""
        lock = self.job.folder / "yarn.lock"
        text = re.sub(r"(?m)^  integrity .*\n", "", lock.read_text())
        lock.write_text(text.replace('  resolved "registry:', f'  resolved "{self.job.registry}'))
        options = ["--frozen-lockfile", "--ignore-scripts", "--non-interactive", "--no-progress", "--disable-pnp"]
        self.run(["install", *options, "--registry", self.job.registry], {})

    def tidy(self) -> None:
        """Remove the record with which Yarn skips an installation, since it lists every address."""
        (self.job.folder / "node_modules/.yarn-integrity").unlink(missing_ok=True)


class YarnBerry(PackageManager):
    """Yarn 2 and later. With Plug'n'Play, the packages stay in the archives of its cache."""

    name = "yarn"

    def commands(self) -> dict[str, list[str]]:
        """Return `yarn` and `yarnpkg`."""
        return self.scripts_of("@yarnpkg/cli-dist")

    def variables(self) -> dict[str, str]:
        """Ignore a committed release. The linker `pnpm` needs a record that differs each time, so it is replaced."""
        variables = {"YARN_IGNORE_PATH": "1", "YARN_ENABLE_TELEMETRY": "0"}
        if json.loads((self.job.folder / ".yarnrc.yml").read_bytes()).get("nodeLinker") == "pnpm":
            variables["YARN_NODE_LINKER"] = "node-modules"
        return variables

    def install(self) -> None:
        """Install, and then have Yarn run the allowed scripts, since only it can reach into its archives."""
        variables = {
            "YARN_NPM_REGISTRY_SERVER": self.job.registry,
            "YARN_UNSAFE_HTTP_WHITELIST": "127.0.0.1",
            "YARN_HTTP_RETRY": "0",
            "YARN_ENABLE_GLOBAL_CACHE": "1",
            "YARN_ENABLE_SCRIPTS": "0",
            "YARN_ENABLE_IMMUTABLE_INSTALLS": "0",
        }
        self.run(["install", "--immutable", "--mode=skip-build" if self.major > 2 else "--skip-builds"], variables)
        if self.job.scripted:
            path = self.job.folder / "package.json"
            manifest = json.loads(path.read_bytes())
            known = {key: each | {"built": False} for key, each in manifest.get("dependenciesMeta", {}).items()}
            allowed = {f"{name}@{version}": {"built": True} for name, version in sorted(self.job.scripted)}
            path.write_text(json.dumps(manifest | {"dependenciesMeta": known | allowed}))
            failure = f"an install script that allow_scripts names failed. {ADVICE}"
            self.run(["install", "--inline-builds"], variables, failure)

    def kept(self) -> list[Path]:
        """Return the cache, if Plug'n'Play reads the packages from it."""
        is_plug_n_play = any(self.job.folder.glob(".pnp.*js"))
        return [self.job.home / ".yarn/berry/cache"] if is_plug_n_play else []


class Bun(PackageManager):
    """Bun, whose program is in a package of its own."""

    name = "bun"

    def commands(self) -> dict[str, list[str]]:
        """Return `bun` and `bunx`."""
        (program,) = self.job.tools.glob("@oven/*/bin/bun")
        return {"bun": [str(program)], "bunx": [str(program), "x"]}

    def variables(self) -> dict[str, str]:
        """Turn off crash reports."""
        return {"DO_NOT_TRACK": "1"}

    def install(self) -> None:
        """Install. A script must not write through a hard link into another package's file."""
        lock = self.job.folder / "bun.lock"
        # Older versions take an entry with no address from the public registry, whichever one is configured.
        entry = r'(\[\s*"((?:@[^"/]+/)?([^"@]+))@(\d[^"]*)",\s*)""'
        lock.write_text(re.sub(entry, rf'\1"{self.job.registry}/\2/-/\3-\4.tgz"', lock.read_text()))
        backend = "copyfile" if self.job.scripted else "hardlink"
        options = ["--frozen-lockfile", "--ignore-scripts", "--no-progress", f"--backend={backend}"]
        self.run(["install", *options], {"BUN_CONFIG_REGISTRY": self.job.registry})

    def tidy(self) -> None:
        """Settle the links through which isolated packages find what they have not declared.

        Of several versions, Bun links the one that is installed first. This links the one at the top of the lock.
        """
        store = self.job.folder / "node_modules/.bun"
        hoisted = dict(re.findall(r'"([^"]+)":\s*\[\s*"\1@([^"]+)"', (self.job.folder / "bun.lock").read_text()))
        entries = sorted(store.glob("*@*"))
        for link in [*store.glob("node_modules/[!@.]*"), *store.glob("node_modules/@*/*")]:
            name = str(link.relative_to(store / "node_modules"))
            prefix = f"{name.replace('/', '+')}@"
            copies = [entry / "node_modules" / name for entry in entries if entry.name.startswith(prefix)]
            if len(copies) > 1 and link.is_symlink():
                fitting = [each for each in copies if read_manifest(each).get("version") == hoisted.get(name)]
                link.unlink()
                link.symlink_to(os.path.relpath((fitting or copies)[0], link.parent))


MANAGERS = {"pnpm": Pnpm, "yarn-classic": YarnClassic, "yarn-berry": YarnBerry, "bun": Bun}
