# What goes into the root as it is: models, the spec's files, Nix closures, and envbuild's own folder.
{ lib, lock, spec, root, guest, version, nixPackages, step, download, withRole, debian, ... }:
let
  localModels = builtins.filter (model: model ? file) (spec.models or [ ]);
  modelPath = model:
    let path = model.path or "/models/";
    in if lib.lastPart path == "" then path + lib.lastPart model.file else path;
  local = spec.files or { } // builtins.listToAttrs (map (each: { name = modelPath each; value = each.file; }) localModels);

  closure = step "nix-packages" ./scripts/closure.sh {
    inherit (debian) interpreter;
    packages = nixPackages;
    exportReferencesGraph.closure = builtins.concatMap (package: package.outputs) nixPackages;
    gather = ./scripts/closure.py;
  };

  described = artifact: { package = artifact.name; inherit (artifact) version source source_version; };
  meta = {
    image = {
      envbuild = version;
      kernel = described (builtins.head (withRole "kernel"));
      initrd = map described (withRole "initrd");
      boot_release = { codename = "trixie"; version = "13"; };
      inherit (debian) excluded;
    };
    models.models = lock.models.repositories or [ ];
  };
in
{
  placements =
    map (artifact: { source = download artifact; inherit (artifact) target; }) (lock.models.artifacts or [ ])
    ++ map
      (target: { inherit target; source = lib.source "envbuild-files" (root + "/${local.${target}}"); })
      (builtins.attrNames local);

  layers = lib.optional (nixPackages != [ ]) "${closure}/layer.tar";

  # /usr/lib/envbuild, which goes on last so that nothing can replace it.
  reserved = step "guest" ./scripts/guest.sh {
    inherit (debian) interpreter;
    agent = lib.source "envbuild-guest-files" (guest + "/root");
    documents = builtins.mapAttrs (_: value: builtins.toJSON ({ format = 1; } // value)) meta;
    nixDocument = lib.optional (nixPackages != [ ]) "${closure}/nix.json";
    compile = ./scripts/bytecode.py;
  };
}
