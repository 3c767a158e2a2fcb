#!/bin/sh
# Prints a git pack of the revisions on stdin. Each line is an object id, with ^ before those that the host has.
exec git pack-objects --revs --thin --delta-base-offset --quiet --stdout
