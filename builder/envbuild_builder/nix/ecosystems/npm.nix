# The npm packages and the package managers. No package's code runs unless `allow_scripts` names it.
#
# A project's packages go where its manager puts them, in the workspace. Without a project, and in a lock from
# envbuild 0.1, they all go in /node_modules.
{ lib, lock, step, download, debian, ecosystems, arguments, ... }:
let
  inherit (lib.layout) guest;
  inherit (lock.npm) artifacts project;

  placed = builtins.filter (artifact: artifact.targets != [ ]) artifacts;
  offered = builtins.filter (artifact: artifact.offered or false) artifacts;
  scripted = builtins.filter (artifact: artifact.scripts or false) artifacts;

  # The inputs for unpacking the packages whose folders the lock gives.
  unpacking = {
    inherit (debian) interpreter;
    install = ../scripts/npm_install.py;
    packages = map (artifact: { inherit (artifact) name targets; tarball = download artifact; }) placed;
    links = lock.npm.links or { };
  };

  # The inputs for running Node, which is either Debian's or conda-forge's.
  hasDebianNode = builtins.elem "nodejs" lock.npm.debian_packages or [ ];
  node = if hasDebianNode then { nodePrefix = "/usr"; } else { nodePrefix = guest.conda; searchPath = guest.imagePath; };
  rootWithNode = [ (if scripted == [ ] then debian.root else debian.buildRoot).layer ]
    ++ (if hasDebianNode then [ ] else ecosystems.conda.layers);

  unpacked = step "npm-packages" ../scripts/npm.sh unpacking;

  afterScripts = step "npm-scripts" ../scripts/npm_scripts.sh (node // {
    layers = rootWithNode ++ [ unpacked ];
    folders = builtins.concatMap (artifact: artifact.targets) scripted;
  });

  # envbuild makes this folder from the project's files, with only what decides the installation.
  manifests = arguments.npmProject or (throw "a project of pnpm, Yarn or Bun can only be built by `envbuild build`");

  installed = step "npm-project" ../scripts/npm_project.sh (unpacking // node // {
    inherit project;
    layers = rootWithNode;
    downloadBytes = toString (builtins.foldl' (sum: artifact: sum + artifact.size) 0 artifacts);
    manifests = lib.optional (project.manager != "npm") (lib.source "envbuild-npm-manifests" (/. + manifests));
    offered = map (artifact: { inherit (artifact) path; tarball = download artifact; }) offered;
    scripted = map (artifact: { inherit (artifact) name version; }) scripted;
    installer = lib.source "envbuild-npm-installer" ../scripts/npm_project;
  });
in
{ arguments = [ "npmProject" ]; } // (
  if !lock ? npm then { }
  else if !lock.npm ? project then { layers = [ (if scripted == [ ] then unpacked else afterScripts) ]; }
  else {
    layers = [ installed ];

    # Tells the scanner that this manager made the links, commands and records among the project's packages.
    records.npm = { inherit (project) folder manager; };
  }
)
