"""Everything in this package that may use the network, and the addresses and credentials that it uses.

Admission must work offline, so it may import nothing from here. Start with `endpoints.py`.

- `endpoints.py` keeps an address apart from its credential.
- `indexes.py` finds the user's Python indexes and npm registries. It reads the configuration of pip, uv and npm with
  `client_config.py`. Neither module opens a connection.
- `http.py` makes the HTTP sessions that downloads use.
- `registry/` pushes images to OCI registries and pulls them.
"""
