# shellcheck shell=bash disable=SC2154
# Fails unless the lock has everything that a wheel built by sdist.sh requires.
#
# Inputs:
#   built  the output of sdist.sh
#   pins   NAME=VERSION for each Python package that the image installs
#   pip    pip's wheel
#   condaVersion  the exact version of the venv's Python if that is conda's, and else empty
#   check (sdist_check.py) and interpreter
# Output: a link to `built`.
PYTHONPATH=$pip python "$check" "$built"/*.whl "$condaVersion" "${pins[@]}"
ln -s "$built" "$out"
