#!/usr/bin/env bash
# The script behind `./dev demo`. It locks, signs and runs base.toml, and then shows that a tampered copy is refused.
# It keeps its keys, images and logs in .demo, so it does not touch your own.
set -euo pipefail
envs=$(dirname "$(readlink -f "$0")")
mkdir -p "$envs/../.demo"
cd "$envs/../.demo"
export ENVBUILD_HOME=$PWD/home

# show COMMAND: prints a command as if it had been typed, and runs it.
show() {
  printf '\n$ %s\n' "$1"
  eval "$1"
}

cp "$envs/base.toml" envbuild.toml
show 'cat envbuild.toml'
show 'envbuild lock --upgrade'
show 'envbuild sign'
show 'envbuild run base -- python3 -c "import os, sys; print(sys.version.split()[0], os.uname().release, os.getuid())"'

printf '\nThat ran in a microVM. Now a copy of the image with one byte changed:\n'
show 'envbuild export base ./tampered'
show 'printf X | dd of=tampered/rootfs.erofs bs=1 seek=1024 conv=notrunc status=none'
status=0
show 'envbuild run ./tampered -- echo this must not run' || status=$?
rm -rf tampered
if [ "$status" != 125 ]; then
  echo "The tampered copy should have been refused, but the exit status was $status." >&2
  exit 1
fi
printf '\nRefused before QEMU started. Both verdicts are in the audit log:\n'
show 'envbuild log --since 1h | tail -n 8'
