# What `[python] project = true` adds to an image: a build environment for each local package, the project's manager,
# and the command that installs those packages in a sandbox. ecosystems/python.nix imports this file.
#
# `environment` and `managerEnvironment` are functions of a path and a list of artifacts. Each returns the layers of a
# venv: the first with the project's Python, and the second, which also takes its version, with Debian's.
{ lib, lock, step, ... }:
{ environment, managerEnvironment }:
let
  inherit (lib.layout) guest;
  inherit (lock.python) artifacts projects;
  manager = lock.python.manager or null;

  withHashes = hashes: builtins.filter (artifact: builtins.elem artifact.sha256 hashes) artifacts;

  # A build environment is named after its contents, so that packages, and also images, share it where they can.
  buildName = project: "build-${builtins.substring 0 12 (builtins.hashString "sha256" (toString project.build_requires))}";
  buildPath = project: "${guest.pythonTools}/${buildName project}";
  buildLayers = builtins.listToAttrs (map
    (project: { name = buildName project; value = environment (buildPath project) (withHashes project.build_requires); })
    projects);

  managerName =
    if manager == null then ""
    else if builtins.match "[a-z]+" manager.name != null then manager.name
    else throw "the lock's Python manager has an invalid name";
  managerLayers =
    if manager == null then [ ]
    else managerEnvironment "${guest.pythonTools}/${managerName}" manager.python (withHashes manager.requires);

  commands = step "python-commands" ./scripts/python_commands.sh {
    manager = managerName;
    managerLauncher = ./scripts/python_manager.sh;
  };
in
{
  layers = builtins.concatLists (builtins.attrValues buildLayers) ++ managerLayers ++ [ commands ];
  guestInputs.programs.project = lib.source "envbuild-project-installer" ./scripts/project;

  # What scripts/project/ installs. The scanner does not read this record.
  records.python-project = {
    inherit (guest) workspace venv;
    python = lock.python.version;
    packages = map
      (project: {
        inherit (project) name folder backend;
        backend_path = project.backend_path or [ ];
        environment = buildPath project;
      })
      projects;
  };
}
