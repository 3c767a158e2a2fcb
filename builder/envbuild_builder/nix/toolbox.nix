# The locked tools, and `step`, which runs a script among them and nothing else.
{ lib, downloads, variant }:
let
  withBusybox = name: arguments: attributes:
    derivation (attributes // {
      inherit (lib) system;
      name = "envbuild-${lib.safeName name}";
      builder = "${downloads.seed}/busybox";
      args = [ "sh" "-eu" ] ++ arguments;
    } // (if variant == null then { } else { inherit variant; allowSubstitutes = false; }));

  tools = withBusybox "tools" [ ./scripts/tools.sh ] {
    debs = downloads.debs "tools";
    filter = ./scripts/filter.sh;
  };
in
{
  inherit tools;

  # `script` is run by bash after scripts/prelude.sh. Text in `attributes` becomes its variables, lists of text become
  # arrays, and all of it is in the JSON file $attributes.
  step = name: script: attributes:
    withBusybox name [ ./scripts/launch.sh tools ] (attributes // {
      __structuredAttrs = true;
      inherit tools script;
      prelude = ./scripts/prelude.sh;
    });
}
