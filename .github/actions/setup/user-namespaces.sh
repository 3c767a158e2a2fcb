#!/usr/bin/env bash
# Since 23.10, Ubuntu's AppArmor denies most programs the user namespaces that Nix's sandbox and bubblewrap need.
# This lifts the restriction until the next boot. GitHub discards a hosted runner after the job, so nothing lasts.
set -euo pipefail
setting=kernel.apparmor_restrict_unprivileged_userns
if [ "$(sysctl -n "$setting" 2>/dev/null)" = 1 ]; then
  sudo sysctl -w "$setting=0"
fi
