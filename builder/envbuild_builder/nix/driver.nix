# The entry point for build/planning.py. It takes mkImage's arguments as one JSON file, and returns store paths: those
# of the image's derivation and output, and those of the downloads that must be in the store before it is realised.
{ requestFile }:
let
  request = builtins.fromJSON (builtins.readFile requestFile);
  image = import ./. (request // {
    root = /. + request.root;
    guest = /. + request.guest;
  });
in
{
  derivation = image.drvPath;
  output = image.outPath;
  downloads = builtins.mapAttrs (_: download: download.outPath) image.downloads;
}
