"""Reads the VEX files that a policy names, and finds the statement that applies to a finding.

VEX (Vulnerability Exploitability eXchange) is a way to say that a known flaw does or does not affect a product.
`reading.py` recognises a file's format, and `openvex.py` or `cyclonedx.py` parses it with the help of `nodes.py`. Both
give the values in `statements.py`, which also decides which statement wins. `products.py` decides whether a statement
is about a given package, or the image in `identity.py`.
"""
