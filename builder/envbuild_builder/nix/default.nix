# mkImage: a lock and its spec become the four files that boot, and the verity root that guards them.
#
# The root is a stack of layers. A layer is a tar stream with no end marker, so that layers can be joined with `cat`,
# and a later entry replaces an earlier one. Text from the spec and the lock is only ever passed on as data.
{
  lock, # the lock, parsed
  spec, # the spec, in the shape of its TOML
  root, # the folder that the spec's paths are relative to
  guest, # the runtime's guest/ folder
  version, # envbuild's
  mirrors ? { }, # base URLs by registry, for the downloads that the store lacks
  busybox ? null, # the path of any static busybox, needed only while the store lacks the seed
  nixPackages ? [ ], # [ { flake = "reference"; outputs = [ package … ]; } ]
  variant ? null, # any text gives the same image from derivations that no binary cache has
}:
let
  lib = import ./lib.nix;
  downloads = import ./downloads.nix { inherit lib lock mirrors busybox; };
  toolbox = import ./toolbox.nix { inherit lib downloads variant; };

  # What every part is given. To add an ecosystem, write a file that takes this and gives a `layers` list.
  parts = {
    inherit lib lock spec root guest version nixPackages;
    inherit (downloads) download debs withRole;
    inherit (toolbox) step tools;
    debian = import ./debian.nix parts;
    python = import ./python.nix parts;
    boot = import ./boot.nix parts;
    files = import ./files.nix parts;
  };
  inherit (parts) debian python boot files step;

  npm = if lock ? npm then import ./npm.nix parts else { layers = [ ]; };

  contents = {
    inherit (debian) interpreter;
    inherit (files) placements;
    lower = debian.root;
    layers = [ debian.root.layer ] ++ python.layers ++ npm.layers ++ files.layers;
    place = ./scripts/place.py;
  };

  afterSetup = {
    layers = [
      (step "setup" ./scripts/setup.sh (contents // {
        commands = spec.setup;
        variables = spec.env or { };
        chown = ./scripts/chown.sh;
        restamp = ./scripts/restamp.py;
      }))
    ];
    placements = [ ];
  };

  rootfs = if spec.setup or [ ] == [ ] then contents else contents // afterSetup;
in
step "image" ./scripts/image.sh (rootfs // {
  layers = rootfs.layers ++ [ files.reserved ];
  inherit (boot) vmlinux initrd;
})
// {
  downloads = downloads.all;
}
