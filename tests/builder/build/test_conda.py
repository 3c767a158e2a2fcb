"""An image with conda packages, built from a channel on loopback and examined in a real guest."""

import json
import struct

from support.commands import envbuild, envbuild_json
from support.sbom import components
from support.servers.conda import PLACEHOLDER, CondaChannel

from envbuild import Sandbox

SITE = "/opt/conda/lib/python3.13/site-packages"
BINARY = f"before\0{PLACEHOLDER}/lib:{PLACEHOLDER}/lib64\0after".encode()


def publish(channel):
    """Add a program, a stand-in for Python that runs Debian's, and a package for any Python."""
    tool = {
        "bin/tool": f'#!/bin/sh\necho "{PLACEHOLDER} $TOOL_HOME $DECLARED $OVERRIDDEN"\n',
        "lib/tool.bin": BINARY,
        "etc/conda/activate.d/tool.sh": 'export TOOL_HOME="$CONDA_PREFIX/share" OVERRIDDEN=package\n',
        "etc/conda/env_vars.d/tool.json": '{"DECLARED": "declared"}',
        "bin/.tool-post-link.sh": 'greet >"$PREFIX/lib/$PKG_NAME-$PKG_VERSION.made"; touch /etc/outside\n',
    }
    channel.add("tool", "1.0", tool, links={"bin/alias": "tool"}, depends=["greeter"], license="MIT")
    python = {"bin/python": f'#!/bin/sh\nPYTHONPATH={SITE} exec /usr/bin/python3 "$@"\n'}
    channel.add("python", "3.13.0", python, ending=".tar.bz2")
    channel.add("pip", "25.0", noarch="generic")
    greeter = {
        "site-packages/greeter.py": "def main():\n    print('hello')\n",
        "site-packages/greeter-2.0.dist-info/METADATA": "Name: greeter\nVersion: 2.0\n",
    }
    link = {"link.json": {"noarch": {"type": "python", "entry_points": ["greet = greeter:main"]}}}
    channel.add("greeter", "2.0", greeter, info=link, noarch="python", depends=["python"])


def test_conda_packages_work_in_the_guest_and_account_for_their_files(variant, in_workshop):
    project = variant('[conda]\npackages = ["tool"]\n[env]\nOVERRIDDEN = "spec"', setup='["tool > /etc/from-setup"]')
    with CondaChannel().running() as channel:
        publish(channel)
        options = {"cwd": project, "env": {"ENVBUILD_MIRROR_CONDA": channel.url}}
        envbuild("lock", **options)
        envbuild("sign", **options)

    listed = components(envbuild_json("sbom", cwd=project))
    assert [each["name"] for each in listed if each["name"].startswith("/opt/conda")] == []
    (greeter,) = [each for each in listed if each.get("purl", "").startswith("pkg:conda/greeter@2.0?")]
    assert [each["purl"] for each in components(greeter)] == ["pkg:pypi/greeter@2.0"]

    with Sandbox(project / "envbuild.toml") as sandbox:
        printed = "/opt/conda /opt/conda/share declared spec\n"
        assert sandbox.run(["alias"]).stdout == printed
        script = "cat /etc/from-setup /opt/conda/lib/tool-1.0.made; bash -lc greet; test ! -e /etc/outside"
        result = sandbox.run(["sh", "-ec", script])
        assert (result.exit_code, result.stdout) == (0, f"{printed}hello\nhello\n")
        relocated = b"before\0/opt/conda/lib:/opt/conda/lib64".ljust(len(BINARY) - len(b"after"), b"\0") + b"after"
        assert sandbox.read_file("/opt/conda/lib/tool.bin") == relocated
        header = sandbox.read_file(f"{SITE}/__pycache__/greeter.cpython-313.pyc")[:16]
        assert sandbox.run(["stat", "-c", "%Y", f"{SITE}/greeter.py"]).stdout == f"{struct.unpack('<4I', header)[2]}\n"
        record = sandbox.read_file("/opt/conda/conda-meta/tool-1.0-0.json").decode()
        assert "127.0.0.1" not in record
        assert "lib/tool-1.0.made" in json.loads(record)["files"]

        sandbox.run(["sh", "-c", "echo >> /opt/conda/bin/tool"])
        drift = sandbox.drift().to_json()
        assert [(each["name"], each["modified"]) for each in drift["packages"]["changed"]] == [("tool", True)]
