# Packages from flakes: their closure in /nix/store, links to their commands, and a record of it for the scanner.
#
# They arrive already built, in mkImage's argument `nixPackages`: [ { flake = "label"; outputs = [ package … ]; } ].
{ lib, arguments, step, debian, ... }:
let
  # The command line passes store paths as plain text, which Nix would not treat as inputs of the step.
  asInput = output:
    if builtins.isString output && !builtins.hasContext output then builtins.storePath output else output;
  packages = map (package: package // { outputs = map asInput package.outputs; }) (arguments.nixPackages or [ ]);

  closure = step "nix-packages" ../scripts/closure.sh {
    inherit packages;
    inherit (debian) interpreter;
    exportReferencesGraph.closure = builtins.concatMap (package: package.outputs) packages;
    gather = ../scripts/closure.py;
  };
in
{
  arguments = [ "nixPackages" ];
  layers = lib.optional (packages != [ ]) "${closure}/layer.tar";
  guestInputs.nixDocument = lib.optional (packages != [ ]) "${closure}/nix.json";
}
