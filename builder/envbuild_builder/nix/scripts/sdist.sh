# shellcheck shell=bash disable=SC2034,SC2154
# Runs a source distribution's build backend in a root that is thrown away, and keeps the wheel.
unpack root "${layers[@]}"
mkdir wheel "$out"
enter_options=(
    --ro-bind "$archive" /run/archive --ro-bind "$frontend" /run/frontend.py --bind "$PWD/wheel" /run/wheel
    --setenv SETUPTOOLS_SCM_PRETEND_VERSION "$version" --setenv VIRTUAL_ENV /opt/venv --setenv PIP_NO_INDEX 1
)
enter root /opt/venv/bin/python -P /run/frontend.py "$subdirectory" ||
    fail "$package $version has no wheel for this image, and building it failed." \
        "What it lacks goes in build_packages, under [debian] or [python]"

wheels=(wheel/*.whl)
[[ ${#wheels[@]} == 1 && ! -L ${wheels[0]} ]] || fail "building $package $version did not give one wheel"
cp -- "${wheels[0]}" "$out/"
