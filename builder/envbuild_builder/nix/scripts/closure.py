"""Link the commands of the spec's Nix packages, record their closure, and print the closure's store paths.

Usage: closure.py ATTRIBUTES BIN RECORD

ATTRIBUTES is the step's JSON file. The links go in the folder BIN, where the first package to offer a command keeps
it. RECORD is the JSON file to write, from which the scanner learns about the closure.
"""

import base64
import json
import os
import sys

NIX_BASE32 = "0123456789abcdfghijklmnpqrsvwxyz"


def as_sri(nar_hash: str) -> str:
    """Return a NAR hash in the SRI form, `sha256-BASE64`.

    Some versions of Nix write `sha256:BASE32` instead, and the image must not depend on which version built it.
    """
    if nar_hash.startswith("sha256-"):
        return nar_hash
    number = 0
    for digit in nar_hash[len("sha256:") :]:
        number = number * 32 + NIX_BASE32.index(digit)
    return "sha256-" + base64.b64encode(number.to_bytes(32, "little")).decode()


attributes_file, bin_folder, record_file = sys.argv[1:]
with open(attributes_file, "rb") as file:
    attributes = json.load(file)
flakes = {output: package["flake"] for package in attributes["packages"] for output in package["outputs"]}

for output in flakes:
    if not os.path.isdir(f"{output}/bin"):
        continue
    for name in os.listdir(f"{output}/bin"):
        link = f"{bin_folder}/{name}"
        if not os.path.lexists(link):
            os.symlink(f"{output}/bin/{name}", link)

paths = [
    {
        "path": info["path"],
        "narHash": as_sri(info["narHash"]),
        "references": sorted(info["references"]),
        "flake": flakes.get(info["path"]),
    }
    for info in sorted(attributes["closure"], key=lambda info: str(info["path"]))
]
with open(record_file, "w") as record:
    record.write(json.dumps({"format": 1, "paths": paths}, sort_keys=True) + "\n")
sys.stdout.writelines(f"{each['path']}\n" for each in paths)
