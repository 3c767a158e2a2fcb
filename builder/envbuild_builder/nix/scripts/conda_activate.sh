# shellcheck shell=bash disable=SC1090
# Sources the activation scripts of the environment in $CONDA_PREFIX, as `conda activate` does, and then runs a command.
#
# Usage: conda_activate.sh COMMAND…
envbuild_command=("$@")
set --
for envbuild_script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    if [[ -f $envbuild_script ]]; then
        source "$envbuild_script" >&2
    fi
done
exec "${envbuild_command[@]}"
