"""Naming an image by its spec, after the spec has changed or another project has taken the image's name."""

import pytest
from support.commands import envbuild

from envbuild._images.refs import parse_ref
from envbuild_attest.admission import admit
from envbuild_attest.policy import load_policy
from envbuild_core.audit.log import AuditLog


def edit(spec, old, new):
    assert old in spec.read_text()
    spec.write_text(spec.read_text().replace(old, new))


@pytest.mark.usefixtures("base_image")
def test_a_stale_image_is_named_and_opens_no_more_than_the_spec_now_does(variant, in_workshop):
    def open_hosts(spec):
        policy, log = load_policy(None, in_workshop), AuditLog(in_workshop.audit_log)
        with admit(parse_ref(spec).locate(in_workshop), policy=policy, home=in_workshop, log=log) as admitted:
            return admitted.grant.allow_hosts

    spec = variant('[sandbox]\nallow_hosts = ["old.test", "*.wide.test", "kept.test"]') / "envbuild.toml"
    envbuild("sign", spec)
    edit(spec, "[debian]", "# A comment changes nothing.\n[debian]")
    assert "stale" not in envbuild("verify", spec).stderr
    edit(spec, "setup = []", 'setup = ["true"]')
    assert "is stale" in envbuild("verify", spec).stderr
    edit(spec, 'setup = ["true"]', "setup = []")
    original = spec.read_text()
    edit(spec, '"old.test", "*.wide.test"', '"new.test", "one.wide.test"')
    assert "is stale" in envbuild("verify", spec).stderr
    assert set(open_hosts(spec)) == {"kept.test", "one.wide.test"}

    spec.write_text(original)
    namesake = variant('[sandbox]\nallow_hosts = ["theirs.test"]', folder="namesake") / "envbuild.toml"
    assert f"was last built from {spec}" in envbuild("verify", namesake, status=2).stderr
    envbuild("sign", namesake)
    assert open_hosts(namesake) == ("theirs.test",)
    assert set(open_hosts(spec)) == {"old.test", "*.wide.test", "kept.test"}
