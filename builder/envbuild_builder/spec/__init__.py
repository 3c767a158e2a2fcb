"""What a spec is made of, apart from any one ecosystem.

`model.py` has `Spec`, the value that the rest of the builder works from; start there. `keys.py` has the classes with
which a key is declared, and `values.py` the checks that several keys share. `releases.py` lists the Debian releases,
and `local_files.py` reads the files that a spec names. Loading a whole spec needs every ecosystem, so that is in
`envbuild_builder.specfile`.
"""
