"""`envbuild diff` reports how the inventories of two images differ."""

from support.commands import envbuild, envbuild_json
from support.samples.images import wheel
from support.samples.pickles import harmless


def test_diff_names_the_packages_models_and_files_that_differ(host):
    old = host.unsigned(wheel("six", "1.15.0") | {"etc/gone": ""}, name="old")
    new = host.unsigned(wheel("six", "1.16.0") | {"etc/motd": "changed", "models/m": harmless()}, name="new")
    found = envbuild_json("diff", old, new)
    (six,) = found["packages"]["changed"]
    assert (six["name"], six["before"]["version"], six["version"]) == ("six", "1.15.0", "1.16.0")
    assert [(model["path"], model["risk"]) for model in found["models"]["added"]] == [("/models/m", "pickle")]
    assert [file["path"] for file in found["files"]["changed"]] == ["/etc/motd"]
    assert "/etc/gone" in envbuild("diff", old, new).stdout
    assert envbuild("diff", old, old).stdout == "the images are the same\n"
