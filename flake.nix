{
  description = "The Nix library with which envbuild builds its images";

  outputs = { self }: {
    # mkImage { spec = ./envbuild.toml; mirrors.debian = "https://…"; } is the derivation that `envbuild build`
    # builds. docs/building.md describes the other arguments.
    lib.mkImage = arguments@{ spec, lock ? null, ... }:
      let
        besideSpec = dirOf spec + "/${builtins.head (builtins.match "(.*)[.][^.]*" (baseNameOf spec))}.lock";
        version = builtins.match ".*__version__ = \"([^\"]*)\".*" (builtins.readFile ./core/envbuild_core/__init__.py);
      in
      import ./builder/envbuild_builder/nix (arguments // {
        spec = builtins.fromTOML (builtins.readFile spec);
        lock = builtins.fromJSON (builtins.readFile (if lock == null then besideSpec else lock));
        root = dirOf spec;
        guest = ./runtime/envbuild_runtime/guest;
        version = builtins.head version;
      });
  };
}
