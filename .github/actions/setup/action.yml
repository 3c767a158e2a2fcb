name: Set up envbuild
description: Installs envbuild, Nix and Debian's archive keys on an Ubuntu runner, and lets Nix use its sandbox.

inputs:
  qemu:
    description: Also install QEMU and bubblewrap, for `envbuild run`.
    default: "false"

runs:
  using: composite
  steps:
    - shell: bash
      env:
        WITH_QEMU: ${{ inputs.qemu }}
      run: '"$GITHUB_ACTION_PATH/install.sh"'
