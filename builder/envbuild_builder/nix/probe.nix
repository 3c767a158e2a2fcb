# The smallest build that goes through Nix's sandbox, for `envbuild doctor`. It needs no download.
{ nonce }:
derivation {
  name = "envbuild-probe";
  system = "builtin";
  builder = "builtin:buildenv";
  manifest = builtins.toFile "envbuild-probe-manifest" nonce;
  derivations = "";
}
