#!/usr/bin/env bash
# Installs envbuild from the same commit as this action, and the system packages that it needs.
# Every Python dependency is checked against its pinned hash.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
project=$here/../../..
prefix=$RUNNER_TEMP/envbuild

packages=(nix-bin debian-archive-keyring python3-venv)
if [ "${WITH_QEMU:-false}" = true ]; then
  packages+=(qemu-system-x86 bubblewrap)
fi
sudo apt-get update -qq
sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
"$here/user-namespaces.sh"

python3 -m venv "$prefix/venv"
pip=("$prefix/venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps)
"${pip[@]}" --require-hashes -r "$project/requirements/runtime.txt"
"${pip[@]}" --no-build-isolation "$project"

# Only envbuild goes on PATH, so that the venv's `python` does not hide the job's own.
mkdir -p "$prefix/bin"
ln -sf "$prefix/venv/bin/envbuild" "$prefix/bin/"
echo "$prefix/bin" >>"$GITHUB_PATH"
