#!/bin/sh
# Prints a pack of the commits that stdin describes: an object on each line, with ^ before those that the host has.
exec git pack-objects --revs --thin --delta-base-offset --quiet --stdout
