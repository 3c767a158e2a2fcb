# The build tools that the lock pins, and `step`, the function with which the other files define a build step.
#
# Without nixpkgs there is no stdenv, so the tools are bootstrapped. The seed, a static busybox, unpacks the Debian
# packages that have the role "tools". Each step then runs in a root that holds only those tools and its own inputs.
{ lib, downloads, variant }:
let
  inherit (lib.layout) platform guest;

  # A derivation whose builder is the seed's shell. A `variant` changes the derivation's hash but not its contents,
  # which forces a new build.
  withBusybox = name: arguments: attributes:
    derivation (attributes // {
      inherit (lib) system;
      name = "envbuild-${lib.safeName name}";
      builder = "${downloads.seed}/busybox";
      args = [ "sh" "-eu" ] ++ arguments;
    } // (if variant == null then { } else { inherit variant; allowSubstitutes = false; }));

  tools = withBusybox "tools" [ ./scripts/tools.sh ] {
    inherit (platform) multiarch;
    debs = downloads.debs "tools";
    filter = ./scripts/filter.sh;
  };
in
{
  inherit tools;

  # step NAME SCRIPT ATTRIBUTES: a derivation that runs SCRIPT with bash, after scripts/prelude.sh.
  #
  # The script receives ATTRIBUTES as Nix's structured attributes. A string becomes a variable, a list of strings an
  # array, and a set of strings an associative array. All of them, nested values too, are also in the JSON file
  # $attributes. Every step also receives the two sets of layout.nix, as in ${guest[venv]} and ${platform[multiarch]}.
  step = name: script: attributes:
    withBusybox name [ ./scripts/launch.sh tools platform.multiarch platform.loader guest.hostname ] (attributes // {
      __structuredAttrs = true;
      inherit tools script platform guest;
      prelude = ./scripts/prelude.sh;
    });
}
