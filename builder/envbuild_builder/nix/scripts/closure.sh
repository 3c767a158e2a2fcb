# shellcheck shell=bash disable=SC2154
# Nix packages: their closure in /nix/store, their commands in /opt/nix/bin, and the record of both for the scanner.
mkdir -p "$out" root/nix/store root/opt/nix/bin
python "$gather" "$attributes" root/opt/nix/bin "$out/nix.json" | xargs -r cp -r --no-dereference -t root/nix/store
pack root >"$out/layer.tar"
