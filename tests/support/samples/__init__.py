"""Small images, packages and pickles that tests make for themselves."""
