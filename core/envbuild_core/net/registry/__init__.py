"""Pushing images to OCI registries and pulling them, with their attestations. A registry is never trusted.

Start with `transfer.py`, which moves whole images. Each module in this list builds on those after it:

- `attestations.py` stores each signer's files as a referrer of the image.
- `referrers.py` lists and adds referrers, which are manifests that name another manifest as their subject.
- `repository.py` uploads and downloads blobs and manifests, and checks their digests.
- `upload.py` sends one blob in chunks, and `upload_journal.py` remembers how far it got.
- `connection.py` sends HTTP requests, and handles authentication, redirects and retries.
- `refusals.py` has the errors that a registry's answers become.
- `credentials.py` finds the user's login, and `reference.py` parses `oci://` references.
"""
