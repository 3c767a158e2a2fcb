"""`[toy]`: the smallest ecosystem. A package is one text file on a mirror, and its first line is its version."""
