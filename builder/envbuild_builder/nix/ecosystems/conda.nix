# The conda environment. Its packages' link scripts and activation scripts run here, offline, and nowhere else.
{ lib, lock, step, download, debian, ... }:
let
  inherit (lib.layout) guest;
  artifacts = lock.conda.artifacts or [ ];

  # Every step that holds the environment puts it on PATH, and gives it to the sandbox's user.
  withEnvironment = { searchPath = guest.imagePath; sandboxFolders = [ guest.conda ]; };

  # The folders that are not installed, by package. These hold archives that were damaged on purpose, for the tests of
  # Go's own library. The scanner cannot read them to their end, so admission would refuse every image with Go.
  leftOut.go = [ "go/src/archive/tar/testdata/" "go/src/archive/zip/testdata/" ];

  # Go's own releases turn cgo off when there is no C compiler. That of conda-forge fails on any import of `net` instead.
  has = pattern: builtins.any (artifact: builtins.match pattern artifact.name != null) artifacts;
  presets = if has "go" && !has "gcc_impl_.*" then { CGO_ENABLED = "0"; } else { };

  described = artifact: {
    inherit (artifact) name registry path size sha256;
    left_out = leftOut.${artifact.name} or [ ];
  };

  installed = step "conda-packages" ../scripts/conda.sh (withEnvironment // {
    inherit (debian) interpreter;
    inherit presets;
    lower = debian.root.layer;
    archives = map download artifacts;
    paths = map (artifact: artifact.path) artifacts;
    packages = map described artifacts;
    members = ../scripts/conda_members.py;
    link = ../scripts/conda_link.py;
    install = ../scripts/conda_install.py;
    activate = ../scripts/conda_activate.sh;
  });
in
if artifacts == [ ] then { } else rec {
  layer = "${installed}/layer.tar";
  layers = [ layer ];
  rootInputs = withEnvironment // { packageVariables = "${installed}/variables"; };

  # Tells the scanner that the build installed this environment, so that its records account for its files.
  records.conda.prefix = guest.conda;
}
