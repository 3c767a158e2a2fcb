#!/bin/sh
# Starts the project's manager from its own virtual environment. It is installed under the manager's name.
#
# Python's -I keeps the workspace's modules from replacing the manager's own. The commands that it runs still get
# PYTHONPATH. The variables below stop it from looking for updates, a keyring or another environment.
name=${0##*/}
programs=@pythonTools@/$name/bin
case $name in
uv) exec "$programs/uv" "$@" ;;
poetry) export POETRY_KEYRING_ENABLED="${POETRY_KEYRING_ENABLED-false}" ;;
pdm) export PDM_CHECK_UPDATE="${PDM_CHECK_UPDATE-false}" PDM_IGNORE_SAVED_PYTHON="${PDM_IGNORE_SAVED_PYTHON-1}" ;;
pipenv) export PIPENV_VERBOSITY="${PIPENV_VERBOSITY--1}" ;;
esac
exec "$programs/python" -I "$programs/$name" "$@"
