"""One module for each kind of package database. Each finds packages and the files that they record."""
