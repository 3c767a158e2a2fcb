# The table of ecosystems. The builder and the scanner each have a matching table, and a test compares them.
#
# Each file is a function of `parts` (see default.nix). It is called for every image, so it checks for itself whether
# the lock has its section. It returns a set, in which all of these are optional:
#
#   layers      tar streams to add to the root. They are stacked in the order of this table.
#   placements  files to add to the root as they are, each as { source; target; }
#   files       more local files, in the shape of the spec's [files]
#   records     JSON records for the scanner, by name. Each becomes meta/NAME.json in envbuild's own folder.
#   guestInputs more inputs for scripts/guest.sh, which makes that folder
#   rootInputs  more inputs for the steps that assemble the root: scripts/setup.sh and scripts/image.sh
#   arguments   the names of the arguments of mkImage that only this ecosystem reads
#
# Whatever else it returns, the other files can use as `parts.ecosystems.FILE`, without the `.nix`.
[
  ./ecosystems/debian.nix
  ./ecosystems/conda.nix
  ./ecosystems/python.nix
  ./ecosystems/npm.nix
  ./ecosystems/models.nix
  ./ecosystems/flakes.nix
]
