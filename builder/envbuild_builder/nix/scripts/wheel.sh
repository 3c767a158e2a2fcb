# shellcheck shell=bash disable=SC2154
# Installs one wheel into a layer, with its console scripts and its bytecode.
if [[ -d $wheel ]]; then
    ln -s "$wheel"/*.whl .
else
    ln -s "$wheel" "./$filename"
fi
mkdir root
PYTHONPATH=/usr/lib/python3/dist-packages python "$install" ./*.whl root
compile_bytecode root
pack root >"$out"
