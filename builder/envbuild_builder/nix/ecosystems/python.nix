# The venv at /opt/venv. Each wheel is a layer of its own, so changing one leaves the others as they are.
parts@{ lib, lock, step, download, debian, ... }:
let
  venv = step "venv" ./scripts/venv.sh { inherit (debian) interpreter; };

  # A downloaded wheel, or a folder that holds the one wheel that was built from a source distribution.
  wheel = artifact: if artifact.kind == "sdist" then import ./sdist.nix parts artifact else download artifact;

  layer = artifact:
    step "wheel-${artifact.name}-${artifact.version}" ./scripts/wheel.sh {
      inherit (debian) interpreter;
      wheel = wheel artifact;
      filename = lib.lastPart artifact.path;
      install = ./scripts/install_wheel.py;
      compile = ./scripts/bytecode.py;
    };

  installed = builtins.filter (artifact: artifact.install) lock.python.artifacts;
in
{
  inherit venv wheel layer;
  layers = if lock ? python then [ venv ] ++ map layer installed else [ ];
}
