# Debian, installed by its own dpkg: first the base that most images share, then what the spec adds.
#
# Debian is the base system, so this file also gives the other ecosystems a root and an interpreter to run in.
{ lib, spec, step, download, withRole, ... }:
let
  documentation = spec.debian.documentation or false;
  leftOut = [ "doc" "info" "lintian" "locale" "man" ];
  excluded = if documentation then [ ] else map (folder: "/usr/share/${folder}/*") leftOut;

  # Installing the base is the longest step and uses one core, so it should start as early as possible. A step that
  # takes this as an input waits until then, and does not compete for the cores with the steps that the base depends on.
  whileDpkgRuns = decompressed "base";

  # The packages that have a role, decompressed ahead of dpkg.
  decompressed = role:
    step "debs-${role}" ../scripts/decompress.sh {
      debs = builtins.listToAttrs (map (each: { inherit (each) name; value = download each; }) (withRole role));
      after = lib.optional (role != "base") whileDpkgRuns;
    };

  # Installs the packages that have a role on top of the root `below`. The result's `layer` is the whole new root, and
  # its files `links` and `folders` list the root's links and folders for scripts/place.py.
  install = name: below: role:
    let
      result = step name ../scripts/debian.sh {
        inherit excluded;
        below = lib.optional (below != null) below.layer;
        debs = decompressed role;
        restamp = ../scripts/restamp.py;
      };
    in
    if withRole role == [ ] then below else result // { layer = "${result}/root.tar"; };

  base = install "debian-base" null "base";
  root = install "debian-packages" base "extra";
in
{
  inherit excluded root whileDpkgRuns;
  layers = [ root.layer ];

  # The root with the build packages added, for the steps that compile something.
  buildRoot = install "debian-build-packages" root "build";

  # The image's Python as a folder in the store, for the steps that do not need a whole root.
  interpreter = step "interpreter" ../scripts/interpreter.sh {
    base = base.layer;
    restamp = ../scripts/restamp.py;
  };
}
