#!/bin/sh
# For each file that the revisions on stdin add or change, prints its path, the word `filter`, and the value of that
# git attribute. Each of the three ends with a NUL.
git log --stdin --no-show-signature --format= --name-only --diff-filter=d -z | git check-attr --stdin -z filter
