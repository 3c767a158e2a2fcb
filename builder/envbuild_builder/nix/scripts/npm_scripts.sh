# shellcheck shell=bash disable=SC2034,SC2154
# Runs the allowed install scripts, offline. Only what they change among the npm packages is kept.
unpack root "${layers[@]}"
[[ -e root/usr/local/lib/node_modules/npm ]] || fail "allow_scripts needs npm, which the registry did not have"
enter_options=(--setenv npm_config_nodedir /usr --setenv JOBS "$cores" --setenv PYTHONDONTWRITEBYTECODE 1)
enter root npm rebuild --prefix / --offline --foreground-scripts --no-update-notifier -- "${folders[@]}" ||
    fail "an install script that allow_scripts names failed." \
        "Scripts run with no network, and what they lack goes in build_packages under [debian]"

# node-gyp's notes on its own build hold the number of cores.
find root/node_modules -path '*/build/config.gypi' -type f -delete
mkdir -p layer/usr/local/{bin,lib}
mv root/node_modules layer/
mv root/usr/local/lib/node_modules layer/usr/local/lib/
mv root/usr/local/bin/{npm,npx} layer/usr/local/bin/
pack layer >"$out"
