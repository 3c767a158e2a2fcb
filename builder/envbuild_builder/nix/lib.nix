# Small helpers for the other files of this library, which does not depend on nixpkgs.
rec {
  # The platform's names in `layout.platform`, and the guest's user and paths in `layout.guest`.
  layout = import ./layout.nix;

  # The `system` of every derivation that runs a program.
  system = layout.platform.nix;

  # A list that holds `value` if `condition` is true, and is empty otherwise.
  optional = condition: value: if condition then [ value ] else [ ];

  # The text after the last slash of a path. Unlike `baseNameOf`, it is empty when the path ends with a slash.
  lastPart = path: builtins.head (builtins.match ".*/([^/]*)" "/${path}");

  # Makes any text fit for a store path's name: characters that Nix forbids become "_", and at most 100 are kept.
  safeName = text:
    builtins.substring 0 100
      (builtins.concatStringsSep "_" (builtins.filter builtins.isString (builtins.split "[^A-Za-z0-9+._-]+" text)));

  # Copies a local file or folder into the store. Symbolic links are copied as links, not followed. Entries that differ
  # between two checkouts of one project are left out; spec/local_files.py has the same list of them.
  source = name: path:
    builtins.path {
      inherit name path;
      filter = entry: _: !builtins.elem (lastPart entry) [ ".git" "__pycache__" "envbuild.downloads" ];
    };
}
