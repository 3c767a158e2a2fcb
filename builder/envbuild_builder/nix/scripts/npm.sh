# shellcheck shell=bash disable=SC2154
# Unpacks the npm packages into a layer, and links their commands.
mkdir -p root/node_modules
python "$install" "$attributes" root
pack root >"$out"
