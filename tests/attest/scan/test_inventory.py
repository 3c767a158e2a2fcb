"""The form in which an inventory is cached."""

from envbuild_attest.scan.inventory import Inventory, Package


def test_embedded_packages_are_stored_apart_from_installed_ones():
    wheel = Package("pypi", "bridge", "1.0", "pkg:pypi/bridge@1.0", "/site/bridge-1.0.dist-info/METADATA")
    jar = Package(
        "maven", "a:b", "2", "pkg:maven/a/b@2", "/site/app.jar", parent=wheel.ref, embedded="jar", member="lib/b.jar"
    )
    module = Package("golang", "example.org/tool", "", "pkg:golang/example.org/tool", "/tool", embedded="go-program")
    inventory = Inventory("sha256:0", packages=(wheel,), embedded=(jar, module))
    assert Inventory.from_bytes(inventory.to_bytes()) == inventory
    assert jar.ref == "pkg:maven/a/b@2#site/app.jar!/lib/b.jar"
