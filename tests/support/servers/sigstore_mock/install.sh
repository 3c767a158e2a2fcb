#!/bin/sh
# Installs the Sigstore project's mock services into .peers, unless they are there already.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
target=$here/../../../../.peers/sigstore-mock
cmp -s "$here/package-lock.json" "$target/installed" && exit 0
mkdir -p "$target"
cp "$here/package.json" "$here/package-lock.json" "$target"
(cd "$target" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
cp "$here/package-lock.json" "$target/installed"
