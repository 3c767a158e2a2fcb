#!/bin/sh
# Unpacks the tar stream on stdin.
set -e
tar --extract --file=- --same-permissions --blocking-factor=512 --read-full-records --warning=no-timestamp
