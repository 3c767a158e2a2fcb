"""Presents what is inside an archive or a compressed file as seekable streams, without extracting anything.

`zips.py`, `tars.py` and `unix_archives.py` each list the members of their formats, with the help of `members.py`.
`signatures.py` recognises a compressed stream, and `compression.py` reads it.

A reader here must never be stricter than the libraries that would open the file, or a pickle could hide behind a defect
that they overlook. Every byte that is unpacked is charged to the file's budget.
"""
