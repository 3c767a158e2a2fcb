"""Reading and verifying the signed evidence about an image, offline.

The evidence is three nested formats. A Sigstore bundle holds a DSSE (Dead Simple Signing Envelope) envelope and the
means to identify its signer. The envelope holds a signature and a payload. The payload is an in-toto statement, which
says that a predicate (the provenance or the SBOM) is about an image digest.

Start with `verify.py`, which checks one bundle and returns who signed what. The other modules are:

- `bundles.py` and `statements.py` parse those formats. They check no signature.
- `keys.py` checks a signature that was made with a key.
- `certificates.py` checks a keyless signature against a Sigstore trust root, which `trust.py` finds and reads.
- `signers.py` has the type that names a signer, and the two errors of a failed check.
- `layout.py` checks the in-toto layout that comes with the bundles, for `verify --deep`.

Nothing here decides whether a signer is trusted: admission does that, by the policy. Nothing here signs or downloads
either. That belongs in `envbuild_attest.signing`, which this package must never import.
"""
