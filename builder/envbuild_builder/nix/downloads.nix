# Every download is a fixed-output derivation named by its hash, so a store that has the file needs no mirror.
#
# This file reads the lock's Debian section directly, because the build's own tools are Debian packages.
{ lib, lock, mirrors, busybox }:
let
  quote = builtins.replaceStrings [ "%" " " "#" "?" "+" ] [ "%25" "%20" "%23" "%3F" "%2B" ];
  mirror = registry: mirrors.${registry} or "file:///no-mirror-given-for-${registry}";

  download = artifact:
    derivation {
      name = artifact.sha256;
      builder = "builtin:fetchurl";
      system = "builtin";
      url = "${mirror artifact.registry}/${quote artifact.path}";
      outputHash = artifact.sha256;
      outputHashAlgo = "sha256";
      outputHashMode = "flat";
      preferLocalBuild = true;
      allowSubstitutes = false;
      impureEnvVars = [ "http_proxy" "https_proxy" "all_proxy" "no_proxy" ];
    };

  # The Debian artifacts that have a role, such as "base" or "tools".
  withRole = role: builtins.filter (artifact: builtins.elem role artifact.roles) lock.debian.artifacts;

  # The seed: the static busybox from its locked package, which unpacks all other tools. Its hash is fixed, so the
  # result is the same whichever program extracts it.
  seed = derivation {
    name = "envbuild-seed";
    inherit (lib) system;
    builder = if busybox == null then "/bin/sh" else busybox;
    args = lib.optional (busybox != null) "sh" ++ [ "-eu" ./scripts/seed.sh ];
    deb = download (builtins.head (builtins.filter (artifact: artifact.name == "busybox-static") (withRole "tools")));
    outputHash = lock.debian.seed;
    outputHashAlgo = "sha256";
    outputHashMode = "recursive";
    preferLocalBuild = true;
    allowSubstitutes = false;
  };

  artifacts = builtins.concatMap (section: section.artifacts or [ ]) (builtins.attrValues lock);
in
{
  inherit download seed withRole;
  debs = role: map download (withRole role);

  # Everything that must be in the store before a build, by SHA-256, and the seed.
  all = { inherit seed; }
    // builtins.listToAttrs (map (each: { name = each.sha256; value = download each; }) artifacts);
}
