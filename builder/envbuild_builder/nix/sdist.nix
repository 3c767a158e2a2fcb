# A source distribution becomes a folder that holds one wheel. It is built offline, in a venv of its own locked needs.
{ lock, step, download, debian, python, ... }:
artifact:
let
  inherit (lock.python) artifacts;
  needs = builtins.filter (other: builtins.elem other.sha256 artifact.build_requires) artifacts;
  installed = builtins.filter (other: other.install) artifacts;
  label = "${artifact.name}-${artifact.version}";

  built = step "sdist-${label}" ./scripts/sdist.sh {
    package = artifact.name;
    inherit (artifact) version;
    subdirectory = artifact.subdirectory or ".";
    archive = download artifact;
    layers = [ debian.buildRoot.layer python.venv ] ++ map python.layer needs;
    frontend = ./scripts/sdist_build.py;
  };

  # A step of its own, so that moving another pin does not compile the package again.
  checked = step "sdist-check-${label}" ./scripts/sdist_check.sh {
    inherit built;
    inherit (debian) interpreter;
    check = ./scripts/sdist_check.py;
    pins = map (other: "${other.name}=${other.version}") installed;
    pip = download (builtins.head (builtins.filter (other: other.name == "pip") installed));
  };
in
if artifact.check_requires or false then checked else built
