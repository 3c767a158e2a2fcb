# A function from a flake's package to what the lock records of it: its derivation and the paths of its outputs.
#
# The flakes ecosystem passes this text to `nix eval --apply`, where it cannot import layout.nix. So the system's
# name is repeated here, and tests/builder/nix/test_layout.py checks it.
package:
let
  system = "x86_64-linux";
  names = package.meta.outputsToInstall or [ package.outputName ];
in
if package.type or null != "derivation" then throw "it is not a package"
else if package.system != system then throw "it is built for ${package.system}, not ${system}"
else {
  derivation = package.drvPath;
  outputs = builtins.listToAttrs (map (name: { inherit name; value = package.${name}.outPath; }) names);
}
