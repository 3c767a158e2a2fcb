"""`lock`, `advisories import` and `gc` meet a fault at each of their steps. The other commands' folders have theirs."""

import json
import shutil

import pytest
from support.faults import changes_a_file, each_fault
from support.hosts import advisory
from support.samples.images import write_tree
from support.samples.pickles import zipped
from support.servers.mirrors import PythonIndex
from support.signing import store_image

from envbuild import lock, verify
from envbuild._host.gc import collect
from envbuild._images.claims import claimed_sboms
from envbuild_attest.advisories import storage
from envbuild_attest.advisories.importer import import_dumps
from envbuild_builder.fetch.downloads import downloads_folder
from envbuild_core.digests import digest_file
from envbuild_core.files import remove_tree
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.store import Store

pytestmark = pytest.mark.slow


def test_lock_leaves_the_old_lock_or_the_new(workshop, base_image, home, tmp_path, monkeypatch):
    project = shutil.copytree(workshop.spec(base_image).parent, tmp_path / "project")
    with (project / "envbuild.toml").open("a") as spec:
        spec.write('[python]\npackages = ["leaf"]\n')
    file = project / "envbuild.lock"
    old = file.read_bytes()
    with PythonIndex().running() as index:
        monkeypatch.setenv("ENVBUILD_MIRROR_PYTHON", index.url)
        index.wheel("pip", "25.0")
        index.wheel("leaf", "1.0")
        new = lock(project).path.read_bytes()

        def from_the_start():
            file.write_bytes(old)
            remove_tree(downloads_folder(home))

        from_the_start()
        for step in each_fault(lambda: lock(project)):
            assert file.read_bytes() in (old, new), step
            assert all(digest_file(path)[7:] == path.name for path in downloads_folder(home).glob("[!.]*")), step
            assert lock(project).path.read_bytes() == new, step
            from_the_start()


def test_an_import_leaves_the_old_database_or_the_new(home, tmp_path):
    zips = {f"{number}.zip": zipped({"a.json": json.dumps(advisory(f"TEST-{number}"))}) for number in range(12)}
    write_tree(tmp_path, zips)
    dumps = {name: tmp_path / name for name in zips}
    old = import_dumps({"the first": dumps.pop("0.zip")}, home).status
    saved = storage.database_path(home).read_bytes()
    new = import_dumps(dumps, home).status
    storage.database_path(home).write_bytes(saved)

    def is_step(event, arguments):
        return changes_a_file(event, arguments) or (event == "open" and str(arguments[0]).endswith(".zip"))

    for step in each_fault(lambda: import_dumps(dumps, home), is_step=is_step):
        assert storage.status(home) in (old, new), step
        assert import_dumps(dumps, home).status == new != old, step
        storage.database_path(home).write_bytes(saved)


def test_gc_loses_neither_a_named_image_nor_the_evidence_for_the_log(host, home, tmp_path):
    store = Store(home)
    store_image(host.signed(name="kept"), home)
    dropped = store_image(host.signed(name="dropped"), home)
    assert host.codes("dropped") == host.codes("kept") == set()
    store.untag("dropped")
    saved = shutil.copytree(home.data, tmp_path / "saved")
    for step in each_fault(lambda: collect(home)):
        assert verify("kept").admitted, step
        assert not store.has(dropped) or verify(dropped).admitted, step
        collect(home)
        assert not store.has(dropped), step
        assert claimed_sboms(read_attestations(store.record(dropped)), dropped), step
        assert list(home.temporary.iterdir()) == [], step
        remove_tree(home.data)
        shutil.copytree(saved, home.data)
