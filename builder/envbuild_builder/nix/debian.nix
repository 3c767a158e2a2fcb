# Debian, installed by its own dpkg: first the base that all images share, then what the spec adds.
{ lib, spec, step, debs, ... }:
let
  documentation = spec.debian.documentation or false;
  leftOut = [ "doc" "info" "lintian" "locale" "man" ];
  excluded = if documentation then [ ] else map (folder: "/usr/share/${folder}/*") leftOut;

  # `layer` is the whole root, and the files `links` and `folders` list those for scripts/place.py.
  install = name: below: packages:
    let
      result = step name ./scripts/debian.sh {
        inherit excluded;
        below = lib.optional (below != null) below.layer;
        debs = packages;
        restamp = ./scripts/restamp.py;
      };
    in
    if packages == [ ] then below else result // { layer = "${result}/root.tar"; };

  base = install "debian-base" null (debs "base");
  root = install "debian-packages" base (debs "extra");
in
{
  inherit excluded root;

  # The root with the packages that are there only to compile things.
  buildRoot = install "debian-build-packages" root (debs "build");

  # The image's Python as a store tree, for the steps that need no whole root.
  interpreter = step "interpreter" ./scripts/interpreter.sh {
    base = base.layer;
    restamp = ./scripts/restamp.py;
  };
}
