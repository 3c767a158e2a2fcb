"""Runs the command line as `python -m envbuild`."""

from envbuild.cli import main

main()
