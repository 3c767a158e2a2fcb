# /node_modules, laid out as the lock says, and npm itself. No package's code runs unless `allow_scripts` names it.
{ lib, lock, step, download, debian, ... }:
let
  inherit (lock.npm) artifacts;

  unpacked = step "npm-packages" ../scripts/npm.sh {
    inherit (debian) interpreter;
    install = ../scripts/npm_install.py;
    packages = map (artifact: { inherit (artifact) name targets; tarball = download artifact; }) artifacts;
    links = lock.npm.links or { };
  };

  # The folders of the packages whose install scripts run.
  scripted = builtins.concatMap (artifact: if artifact.scripts or false then artifact.targets else [ ]) artifacts;

  afterScripts = step "npm-scripts" ../scripts/npm_scripts.sh {
    layers = [ debian.buildRoot.layer unpacked ];
    folders = scripted;
  };
in
{
  layers = lib.optional (lock ? npm) (if scripted == [ ] then unpacked else afterScripts);
}
