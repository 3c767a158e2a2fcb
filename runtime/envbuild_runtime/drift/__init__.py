"""What a running guest holds now, as a tree that the cataloguers can read."""
