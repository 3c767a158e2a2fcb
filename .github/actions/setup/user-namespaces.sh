#!/usr/bin/env bash
# Since 23.10, Ubuntu's AppArmor denies most programs the user namespaces that Nix's sandbox and bubblewrap need.
# This lifts the restriction until the next boot. A hosted runner is thrown away before that.
set -euo pipefail
setting=kernel.apparmor_restrict_unprivileged_userns
if [ "$(sysctl -n "$setting" 2>/dev/null)" = 1 ]; then
  sudo sysctl -w "$setting=0"
fi
