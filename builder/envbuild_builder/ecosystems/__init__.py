"""The kinds of package that an image can hold, a folder for each.

`protocol.py` says what an ecosystem must provide; start there. `entries.py` has the base classes of what an ecosystem
writes into the lock, which `frozen.py` makes into dataclasses. `table.py` lists the ecosystems. In each folder,
`ecosystem.py` implements the protocol.

The rest of the builder reaches an ecosystem only through the table. The exception is Debian, which is also the base
system and the source of the build's own tools. docs/ecosystems.md shows how to add an ecosystem.
"""
