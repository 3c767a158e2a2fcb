#!/bin/sh
# For each file in the commits that stdin describes, prints its path, the word `filter`, and that attribute's value.
git log --stdin --no-show-signature --format= --name-only --diff-filter=d -z | git check-attr --stdin -z filter
