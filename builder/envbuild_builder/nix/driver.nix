# How the command line calls the library: with one JSON file, and for the paths of what it must provide and realise.
{ requestFile }:
let
  request = builtins.fromJSON (builtins.readFile requestFile);
  image = import ./. (request // {
    root = /. + request.root;
    guest = /. + request.guest;
    nixPackages = map (each: each // { outputs = map builtins.storePath each.outputs; }) request.nixPackages;
  });
in
{
  derivation = image.drvPath;
  output = image.outPath;
  downloads = builtins.mapAttrs (_: download: download.outPath) image.downloads;
}
