# Debian, installed by its own dpkg: first the base that all images share, then what the spec adds.
{ lib, spec, step, download, withRole, ... }:
let
  documentation = spec.debian.documentation or false;
  leftOut = [ "doc" "info" "lintian" "locale" "man" ];
  excluded = if documentation then [ ] else map (folder: "/usr/share/${folder}/*") leftOut;

  # The base's dpkg takes longest and uses one core. A step that has this as an input leaves both to what comes before.
  whileDpkgRuns = decompressed "base";

  decompressed = role:
    step "debs-${role}" ./scripts/decompress.sh {
      debs = builtins.listToAttrs (map (each: { inherit (each) name; value = download each; }) (withRole role));
      after = lib.optional (role != "base") whileDpkgRuns;
    };

  # `layer` is the whole root, and the files `links` and `folders` list those for scripts/place.py.
  install = name: below: role:
    let
      result = step name ./scripts/debian.sh {
        inherit excluded;
        below = lib.optional (below != null) below.layer;
        debs = decompressed role;
        restamp = ./scripts/restamp.py;
      };
    in
    if withRole role == [ ] then below else result // { layer = "${result}/root.tar"; };

  base = install "debian-base" null "base";
  root = install "debian-packages" base "extra";
in
{
  inherit excluded root whileDpkgRuns;

  # The root with the packages that are there only to compile things.
  buildRoot = install "debian-build-packages" root "build";

  # The image's Python as a store tree, for the steps that need no whole root.
  interpreter = step "interpreter" ./scripts/interpreter.sh {
    base = base.layer;
    restamp = ./scripts/restamp.py;
  };
}
