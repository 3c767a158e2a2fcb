# shellcheck shell=bash disable=SC2034,SC2154
# Builds a wheel from a source distribution, offline. The package's code runs in a root that is then thrown away.
#
# Inputs:
#   package, version  the source distribution's name and version
#   archive           its file
#   subdirectory      the project's folder inside the archive
#   layers            the root to build in: Debian with its build packages, and a venv with the build requirements
#   frontend          sdist_build.py, and `backend`, sdist_backend.py
#   packageVariables  optionally, a file of the variables that conda's packages set, as in setup.sh
# Output: a folder that holds the wheel.
unpack root "${layers[@]}"
mkdir wheel "$out"
enter_options=(
    --ro-bind "$archive" /run/archive --ro-bind "$frontend" /run/frontend.py --bind "$PWD/wheel" /run/wheel
    --ro-bind "$backend" /run/backend.py
    --setenv SETUPTOOLS_SCM_PRETEND_VERSION "$version" --setenv VIRTUAL_ENV "${guest[venv]}" --setenv PIP_NO_INDEX 1
)
assignments=()
if [[ -v packageVariables ]]; then
    mapfile -d '' assignments <"$packageVariables"
fi
enter root /usr/bin/env -- "${assignments[@]}" \
    "${guest[systemPython]}" -I /run/frontend.py "$subdirectory" "${guest[venv]}/bin/python" ||
    fail "$package $version has no wheel for this image, and building it failed." \
        "Add what its build needs to build_packages, under [debian] or [python]"

wheels=(wheel/*.whl)
[[ ${#wheels[@]} == 1 && ! -L ${wheels[0]} ]] || fail "building $package $version did not produce exactly one wheel"
cp -- "${wheels[0]}" "$out/"
