"""Builds that are killed, run out of disk, or share a home with other processes. Each uses the real Nix."""

import logging
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.commands import ENVBUILD, envbuild, envbuild_json
from support.faults import changes_a_file, run_with_fault
from support.samples.images import write_tree

from envbuild import Sandbox, build
from envbuild_builder.fetch.downloads import downloads_folder
from envbuild_core import progress
from envbuild_core.files import remove_tree
from envbuild_core.home import Home
from envbuild_core.image.store import Store


@pytest.fixture(scope="module")
def crowded(workshop, base_image, tmp_path_factory):
    """A home of these tests' own, so that they can run `gc`. It starts with the reference image's downloads."""
    home = Home.at(tmp_path_factory.mktemp("crowded"))
    downloads = downloads_folder(Home.at(workshop.home))
    shutil.copytree(downloads, downloads_folder(home), ignore=shutil.ignore_patterns(".*"))
    yield home
    remove_tree(home.data)


@pytest.fixture
def project(workshop, base_image, crowded, tmp_path, monkeypatch):
    """`project(name, text)` makes a project for the reference image with one more file, which holds `text`."""
    monkeypatch.setenv("ENVBUILD_HOME", str(crowded.data))

    def write(name, text):
        spec = workshop.spec(base_image).read_text().replace('"base"', f'"{name}"') + '[files]\n"/opt/text" = "text"\n'
        folder = write_tree(tmp_path / name, {"envbuild.toml": spec, "text": text})
        shutil.copy(workshop.spec(base_image).with_suffix(".lock"), folder)
        return folder

    return write


class NixStepEvents(logging.Handler):
    """Raises an audit event whenever Nix starts or ends a step, so that a fault can be injected while Nix runs."""

    def emit(self, record):
        sys.audit("nix")


def test_a_build_that_is_killed_anywhere_leaves_the_old_image_or_the_new(project, crowded, caplog, monkeypatch):
    store, old = Store(crowded), build(project("struck", "old")).digest
    folder = project("struck", "new")
    caplog.set_level(logging.DEBUG, progress.LOGGER.name)
    monkeypatch.setattr(progress.LOGGER, "handlers", [NixStepEvents()])

    def is_step(event, arguments):
        return event == "nix" or (changes_a_file(event, arguments) and not str(arguments[0]).endswith("locks"))

    point, named = 0, {old}
    while run_with_fault(lambda: build(folder), "interrupt" if point % 4 == 3 else "kill", point, is_step):
        named.add(store.resolve("struck").digest)
        for digest in store.digests():
            with store.open(digest) as image:
                image.check_chunks()
        point += 1
    assert point >= 28
    new = build(folder).digest
    assert named | {new} == {old, new} != {old}
    assert envbuild_json("gc")["bytes"] > 0
    assert (list(crowded.temporary.iterdir()), store.digests()) == ([], [new])


def test_eight_processes_build_sign_run_and_collect_at_once(project):
    envbuild("sign", cwd=project("steady", "steady"))

    def make(name):
        for text in ("first", "second"):
            envbuild("sign", cwd=project(name, text))
        assert envbuild("run", name, "--", "cat", "/opt/text").stdout == "second"

    def use():
        while not all(job.done() for job in makers):
            assert envbuild("run", "steady", "--", "cat", "/opt/text").stdout == "steady"

    def repeat(*command):
        while not all(job.done() for job in makers):
            envbuild(*command)

    with Sandbox("steady") as box, ThreadPoolExecutor(8) as pool:
        makers = [pool.submit(make, name) for name in ("one", "two", "three")]
        others = [pool.submit(repeat, *command) for command in (["gc"], ["gc"], ["verify", "steady"], ["images"])]
        for job in (pool.submit(use), *makers, *others):
            job.result()
        envbuild("images", "--forget", "steady")
        envbuild("gc")
        assert box.run("cat /opt/text; git --version").stdout.startswith("steadygit version")
    would = envbuild_json("gc", "--dry-run")["removed"]
    assert {"image", "snapshot", "nix path"} <= {item["kind"] for item in would}
    assert {item["name"] for item in envbuild_json("gc")["removed"]} == {item["name"] for item in would}


def test_a_full_disk_is_one_clear_error_and_gc_takes_it_all_back(project, crowded, tmp_path):
    script = """
        mkdir "$ENVBUILD_HOME/cache" && ln -s "$1" "$ENVBUILD_HOME/cache/downloads"
        "$0" build; echo $?
        rm "$ENVBUILD_HOME/cache/downloads"
        "$0" gc >/dev/null && "$0" images --json && du -sm "$ENVBUILD_HOME" | cut -f1
    """
    (tmp_path / "small").mkdir()
    small = ["--unshare-user", "--uid", "1000", "--dev-bind", "/", "/", "--size", "150000000", "--tmpfs"]
    command = ["bwrap", *small, tmp_path / "small", "sh", "-c", script, ENVBUILD, downloads_folder(crowded)]
    environment = {**os.environ, "ENVBUILD_HOME": str(tmp_path / "small")}
    result = subprocess.run(command, cwd=project("large", ""), env=environment, capture_output=True, text=True)
    errors = [line for line in result.stderr.splitlines() if line.startswith("error:")]
    assert len(errors) == 1, result.stderr
    assert "disk is full" in errors[0]
    status, images, megabytes = result.stdout.split()
    assert (status, images) == ("1", "[]")
    assert int(megabytes) < 30
