"""Signing an image's provenance and SBOM, and updating the Sigstore trust root. This package may use the network.

It makes what `envbuild_attest.evidence` verifies, and that package's docstring explains the formats. Admission, the
policy and the report must never import this one.

Start with `attest.py`, which turns a build and its SBOM into one signer's folder of attestations.

What is signed:

- `provenance.py` describes the build, and `git_source.py` finds the git commit that the spec came from.
- `layout.py` describes the same build as an in-toto layout and links.
- `statements.py` binds the provenance or the SBOM to the image's digest.

How it is signed:

- `options.py` chooses between a key and a Sigstore identity, from the options and the environment.
- `private_keys.py` reads, writes and signs with keys, and `bundles.py` wraps such a signature in a Sigstore bundle.
- `keyless.py` signs through a Sigstore instance, often with a token that `ci_identity.py` gets from the CI system.
- `transport.py` makes both of those use the user's proxies and certificate authorities.
- `trust_update.py` downloads a Sigstore instance's trust root and configuration.
"""
