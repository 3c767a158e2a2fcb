# The few helpers that the library needs, since it does without nixpkgs.
rec {
  system = "x86_64-linux";

  optional = condition: value: if condition then [ value ] else [ ];

  lastPart = path: builtins.head (builtins.match ".*/([^/]*)" "/${path}");

  # Text cut down to what a store path's name may hold.
  safeName = text:
    builtins.substring 0 100
      (builtins.concatStringsSep "_" (builtins.filter builtins.isString (builtins.split "[^A-Za-z0-9+._-]+" text)));

  # A local file or folder in the store. Links are copied as links. What differs between two checkouts stays out.
  source = name: path:
    builtins.path {
      inherit name path;
      filter = entry: _: !builtins.elem (lastPart entry) [ ".git" "__pycache__" "envbuild.downloads" ];
    };
}
