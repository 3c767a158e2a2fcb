# The platform's names, and the guest's user and paths. The rest of this library takes them from here.
#
# Nix cannot import Python, so this file repeats what builds need of envbuild_core/platform.py and
# envbuild_core/guest_layout.py, which explain each value. tests/builder/nix/test_layout.py compares the two sides.
#
# Every build step receives both sets (see toolbox.nix). Keep them flat, with only strings and integers in them: Nix
# leaves any other set out of the variables that it gives to a shell script.
let
  debianPath = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
in
{
  platform = rec {
    machine = "x86_64";
    os = "linux";
    nix = "${machine}-${os}";

    # Only builds need these two, so platform.py does not have them.
    multiarch = "${machine}-${os}-gnu"; # Debian's multiarch tuple, which names the libraries' folder in /usr/lib
    loader = "ld-linux-x86-64.so.2"; # the file name of glibc's dynamic loader
  };

  # Each name is that of a constant in guest_layout.py, written in camel case.
  guest = rec {
    hostname = "sandbox";

    rootId = 0;
    userName = "sandbox";
    userId = 1000;

    home = "/home/sandbox";
    shell = "/bin/bash";
    workspace = "/workspace";

    venv = "/opt/venv";
    pythonTools = "/opt/python-tools";
    projectInstaller = "/usr/local/bin/install-project";
    nodeModules = "/node_modules";
    globalNodeModules = "/usr/local/lib/node_modules";
    conda = "/opt/conda";
    nixPrograms = "/opt/nix/bin";
    models = "/models";
    envbuildFiles = "/usr/lib/envbuild";
    defaultPrograms = "/run/defaults/bin";

    imagePath = "${venv}/bin:${nodeModules}/.bin:${conda}/bin:${nixPrograms}:${debianPath}";
    basePath = "${venv}/bin:${nodeModules}/.bin:${nixPrograms}:${debianPath}";
    systemPython = "/usr/bin/python3";
  };
}
