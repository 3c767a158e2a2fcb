# The virtual environment. Each wheel is a layer of its own, so changing one pin rebuilds only that layer.
{ lib, lock, step, download, debian, ... }:
let
  inherit (lock.python) artifacts;
  installed = builtins.filter (artifact: artifact.install) artifacts;

  venv = step "venv" ../scripts/venv.sh { inherit (debian) interpreter; };

  # The layer that installs one package. `wheel` is a downloaded wheel, or a folder that holds one built wheel.
  layer = artifact:
    step "wheel-${artifact.name}-${artifact.version}" ../scripts/wheel.sh {
      inherit (debian) interpreter;
      wheel = if artifact.kind == "sdist" then wheelFromSdist artifact else download artifact;
      filename = lib.lastPart artifact.path;
      install = ../scripts/install_wheel.py;
      compile = ../scripts/bytecode.py;
    };

  # Builds a source distribution offline, in a virtual environment that holds only its locked build requirements.
  wheelFromSdist = artifact:
    let
      label = "${artifact.name}-${artifact.version}";
      requirements = builtins.filter (other: builtins.elem other.sha256 artifact.build_requires) artifacts;

      built = step "sdist-${label}" ../scripts/sdist.sh {
        package = artifact.name;
        inherit (artifact) version;
        subdirectory = artifact.subdirectory or ".";
        archive = download artifact;
        layers = [ debian.buildRoot.layer venv ] ++ map layer requirements;
        frontend = ../scripts/sdist_build.py;
      };

      # Checks that the lock covers the built wheel's dependencies. This is a step of its own, so that moving another
      # pin does not compile the package again.
      checked = step "sdist-check-${label}" ../scripts/sdist_check.sh {
        inherit built;
        inherit (debian) interpreter;
        check = ../scripts/sdist_check.py;
        pins = map (other: "${other.name}=${other.version}") installed;
        pip = download (builtins.head (builtins.filter (other: other.name == "pip") installed));
      };
    in
    if artifact.check_requires or false then checked else built;
in
{
  layers = if lock ? python then [ venv ] ++ map layer installed else [ ];
}
