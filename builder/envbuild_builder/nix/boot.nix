# The uncompressed kernel, and the initrd that mounts the root through dm-verity. Both are made from Debian packages.
{ lib, guest, step, debs, debian, ... }:
let
  kernel = step "kernel" ./scripts/kernel.sh { deb = builtins.head (debs "kernel"); after = debian.whileDpkgRuns; };
in
{
  vmlinux = "${kernel}/vmlinux";
  initrd = step "initrd" ./scripts/initrd.sh {
    modules = "${kernel}/modules";
    files = lib.source "envbuild-initrd-files" (guest + "/initrd");
  };
}
