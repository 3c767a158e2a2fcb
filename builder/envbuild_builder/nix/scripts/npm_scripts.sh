# shellcheck shell=bash disable=SC2034,SC2154
# Runs the install scripts that the spec allows, offline, and makes a new layer of the npm packages.
# Whatever the scripts change outside the packages' folders is discarded.
#
# Inputs:
#   layers   the root to run in: Debian with its build packages, and the layer from npm.sh
#   folders  the paths, in the image, of the packages whose scripts run
modules=${guest[nodeModules]} global_modules=${guest[globalNodeModules]}
unpack root "${layers[@]}"
[[ -e root$global_modules/npm ]] || fail "allow_scripts needs npm, which the registry did not have"
enter_options=(--setenv npm_config_nodedir /usr --setenv JOBS "$cores" --setenv PYTHONDONTWRITEBYTECODE 1)
enter root npm rebuild --prefix / --offline --foreground-scripts --no-update-notifier -- "${folders[@]}" ||
    fail "an install script that allow_scripts names failed." \
        "Scripts run with no network, so add any package that they need to build_packages under [debian]"

# node-gyp records the number of cores in this file, which would make the image depend on the host.
find "root$modules" -path '*/build/config.gypi' -type f -delete
for folder in "$modules" "$global_modules"; do
    mkdir -p "layer${folder%/*}"
    mv "root$folder" "layer$folder"
done
mkdir -p layer/usr/local/bin
mv root/usr/local/bin/{npm,npx} layer/usr/local/bin/
pack layer >"$out"
