"""A workspace that is laid over files of the image, as a JavaScript project's is over its node_modules."""

import json
import logging

from support.commands import envbuild
from support.samples.images import write_tree
from support.workspaces import repository

from envbuild import Sandbox

INSTALL = """
mkdir -p /workspace/node_modules/{left,right}/lib /workspace/packages/in-image/node_modules /workspace/.yarn
cd /workspace
echo left >node_modules/left/lib/index.js
echo right >node_modules/right/lib/index.js
echo licence >node_modules/right/LICENSE
echo state >.yarn/install-state.gz
echo "the image's" >.pnp.cjs
"""


def test_the_images_files_are_no_changes_but_work_among_them_is_kept(in_workshop, tmp_path, caplog, monkeypatch):
    spec = f'name = "installed-lab"\nsetup = {json.dumps([INSTALL])}\n'
    project = write_tree(tmp_path / "project", {"envbuild.toml": spec})
    envbuild("lock", cwd=project)
    envbuild("sign", cwd=project)
    files = {".pnp.cjs": "the host's\n", "LICENSE": "licence\n", "data": "only copy\n"}
    monkeypatch.setattr(logging.getLogger("envbuild"), "propagate", True)
    caplog.set_level(logging.INFO, "envbuild")

    def changed(box, script):
        assert box.run(["sh", "-ec", script]).exit_code == 0
        return {change.path: change.held for change in box.changes().files}

    with Sandbox("installed-lab", workspace=repository(tmp_path / "plain", files)) as box:
        assert box.run(["cat", ".pnp.cjs", "node_modules/left/lib/index.js"]).stdout == "the host's\nleft\n"
        assert changed(box, "true") == {}
        work = "echo fix >>node_modules/left/lib/index.js; mv node_modules/right vendor; touch packages/in-image/new"
        expected = ["node_modules/left/lib/index.js", "packages/in-image/new", "vendor/LICENSE", "vendor/lib/index.js"]
        assert sorted(changed(box, work)) == expected

    ignoring = repository(tmp_path / "ignoring", files | {".gitignore": "node_modules"})
    with Sandbox("installed-lab", workspace=ignoring) as box:
        assert changed(box, "true") == {}
        assert "Stays in the sandbox" not in caplog.text
        held = changed(box, "rm LICENSE; mv data node_modules/left/lib/")
        assert held["LICENSE"] is None, "a package's own copy of the text is not where the file went"
        assert "node_modules/left/lib/data" in held["data"]
