"""envbuild measured beside other tools. Run it with `./dev bench`."""
