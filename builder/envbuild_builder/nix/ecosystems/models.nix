# Models. The files of a repository go into the root as they are, and the scanner gets a record of its model card.
{ lib, lock, spec, download, ... }:
let
  # The command line has already moved local models into `spec.files`. They are found here when a flake calls mkImage.
  localModels = builtins.filter (model: model ? file) (spec.models or [ ]);
  target = model:
    let path = model.path or "${lib.layout.guest.models}/";
    in if lib.lastPart path == "" then path + lib.lastPart model.file else path;
in
{
  placements =
    map (artifact: { source = download artifact; inherit (artifact) target; }) (lock.models.artifacts or [ ]);
  files = builtins.listToAttrs (map (model: { name = target model; value = model.file; }) localModels);
  records.models.models = lock.models.repositories or [ ];
}
