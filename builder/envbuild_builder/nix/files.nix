# The files that belong to no package: the spec's local files, and envbuild's own folder.
{ lib, spec, root, guest, version, step, withRole, debian, allMerged, ... }:
let
  local = spec.files or { } // allMerged "files";

  # The kernel and the initrd are outside the root, so the scanner learns their Debian packages from this record.
  described = artifact: { package = artifact.name; inherit (artifact) version source source_version; };
  image = {
    envbuild = version;
    kernel = described (builtins.head (withRole "kernel"));
    initrd = map described (withRole "initrd");
    boot_release = { codename = "trixie"; version = "13"; };
    inherit (debian) excluded;
  };
  records = allMerged "records" // { inherit image; };
in
{
  placements = map
    (target: { inherit target; source = lib.source "envbuild-files" (root + "/${local.${target}}"); })
    (builtins.attrNames local);

  # The layer with the guest agent and the scanner's records. It is stacked last, so that nothing can replace it.
  reserved = step "guest" ./scripts/guest.sh (allMerged "guestInputs" // {
    inherit (debian) interpreter;
    agent = lib.source "envbuild-guest-files" (guest + "/root");
    documents = builtins.mapAttrs (_: record: builtins.toJSON ({ format = 1; } // record)) records;
    compile = ./scripts/bytecode.py;
  });
}
