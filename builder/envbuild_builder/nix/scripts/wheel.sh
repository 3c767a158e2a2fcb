# shellcheck shell=bash disable=SC2154
# Makes the layer of one wheel, installed into the venv with its console scripts and its bytecode.
#
# Inputs:
#   wheel       a downloaded wheel, or the folder in which sdist.sh left one
#   filename    a downloaded wheel's real name, which the installer needs. In the store it is named by its hash.
#   venv        the venv's path
#   venvPython  the venv's Python, as a folder like `interpreter`, and `version`, its major and minor version
#   install (install_wheel.py), compile (bytecode.py) and interpreter
if [[ -d $wheel ]]; then
    ln -s "$wheel"/*.whl .
else
    ln -s "$wheel" "./$filename"
fi
mkdir root
PYTHONPATH=/usr/lib/python3/dist-packages python "$install" ./*.whl root "$venv" "$version"
interpreter=$venvPython compile_bytecode root
pack root >"$out"
