# The smallest build that goes through Nix's sandbox. `envbuild doctor` runs it to see whether builds work on this host.
#
# It uses a builder that is part of Nix, so it needs no download. A new `nonce` stops Nix from reusing an old result.
{ nonce }:
derivation {
  name = "envbuild-probe";
  system = "builtin";
  builder = "builtin:buildenv";
  manifest = builtins.toFile "envbuild-probe-manifest" nonce;
  derivations = "";
}
