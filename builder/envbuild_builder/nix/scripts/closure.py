"""Link the commands of the Nix packages, write the record of their closure, and print its paths.

Usage: closure.py ATTRIBUTES BIN RECORD
"""

import base64
import json
import os
import sys

BASE32 = "0123456789abcdfghijklmnpqrsvwxyz"


def one_spelling(nar_hash: str) -> str:
    """Versions of Nix write a hash in different ways, and the image must not show which one built it."""
    if nar_hash.startswith("sha256-"):
        return nar_hash
    number = sum(BASE32.index(digit) << 5 * place for place, digit in enumerate(reversed(nar_hash[len("sha256:") :])))
    return "sha256-" + base64.b64encode(number.to_bytes(32, "little")).decode()


with open(sys.argv[1], "rb") as file:
    attributes = json.load(file)
flakes = {output: package["flake"] for package in attributes["packages"] for output in package["outputs"]}

for output in flakes:
    for name in os.listdir(f"{output}/bin") if os.path.isdir(f"{output}/bin") else []:
        if not os.path.lexists(link := f"{sys.argv[2]}/{name}"):
            os.symlink(f"{output}/bin/{name}", link)

paths = [
    {
        "path": info["path"],
        "narHash": one_spelling(info["narHash"]),
        "references": sorted(info["references"]),
        "flake": flakes.get(info["path"]),
    }
    for info in sorted(attributes["closure"], key=lambda info: str(info["path"]))
]
with open(sys.argv[3], "w") as record:
    record.write(json.dumps({"format": 1, "paths": paths}, sort_keys=True) + "\n")
sys.stdout.writelines(f"{each['path']}\n" for each in paths)
