"""Everything in this package that may use the network. Admission cannot import it."""
