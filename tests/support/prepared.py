"""An image with `prepare` commands. The second is a script in the workspace, which each test writes."""

import json
import shutil

from envbuild_core.audit.log import AuditLog
from support.commands import envbuild

STEPS = ['echo "$USER $PWD $FROM_IMAGE ${GIVEN-}" | tee /tmp/first', "bash step.sh"]


def sign_prepared(workshop, base_image, folder):
    """Sign the reference image's spec with steps added, from that image's own lock, and return the spec's path."""
    path = folder / "envbuild.toml"
    tables = f'[env]\nFROM_IMAGE = "signed"\n[sandbox]\nprepare = {json.dumps(STEPS)}\n'
    path.write_text(workshop.spec(base_image).read_text().replace('"base"', '"prepared"') + tables)
    shutil.copy(workshop.spec(base_image).with_suffix(".lock"), path.parent)
    envbuild("sign", path, home=workshop.home)
    return path


def with_step(folder, script):
    (folder / "step.sh").write_text(script)
    return folder


def records(home, sandbox):
    return [each for each in AuditLog(home.audit_log).read() if each.get("sandbox") == sandbox]
