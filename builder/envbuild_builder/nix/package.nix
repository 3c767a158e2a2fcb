# What the lock records of a flake's package.
package:
let
  names = package.meta.outputsToInstall or [ package.outputName ];
in
if package.type or null != "derivation" then throw "it is not a package"
else if package.system != "x86_64-linux" then throw "it is built for ${package.system}, not x86_64-linux"
else {
  derivation = package.drvPath;
  outputs = builtins.listToAttrs (map (name: { inherit name; value = package.${name}.outPath; }) names);
}
