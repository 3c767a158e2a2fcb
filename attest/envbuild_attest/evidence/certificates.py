"""Verifying a keyless bundle against a trust root, and reading the signer's identity from its certificate.

In keyless signing, Sigstore's certificate authority, Fulcio, issues a short-lived certificate for an OpenID identity.
The bundle carries that certificate, and proof that the signature was logged while the certificate was valid, so it can
be verified offline.
"""

import base64
import warnings
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from envbuild_attest.evidence.bundles import Bundle
from envbuild_attest.evidence.signers import BadSignatureError, Signer, UntrustedSignerError, identity_id
from envbuild_attest.evidence.trust import read_trust_root, unusable_root
from envbuild_core import limits
from envbuild_core.digests import canonical_json
from envbuild_core.errors import MalformedError

# Fulcio's object identifiers are this prefix and a number.
_FULCIO_OID = "1.3.6.1.4.1.57264.1."
# The deprecated extensions, which hold bare text.
_OLD_ISSUER, _OLD_REPOSITORY, _OLD_REF = 1, 5, 6
# The type of a subject alternative name that holds a user name.
_USERNAME = 7
# The current extensions, which hold a DER UTF8String.
_ISSUER, _REPOSITORY_URI, _REF = 8, 12, 14

_DER_UTF8_STRING = 0x0C
_DER_LONG_FORM = 0x80


def certified_signer(raw: bytes, bundle: Bundle, trust_root: Path) -> Signer:
    """Verify a keyless bundle, and return the identity that signed it.

    `bundle` must be what `read_bundle` made of `raw`. Raises `UntrustedSignerError` if no authority in `trust_root`
    issued the certificate, `BadSignatureError` if one did and the bundle does not verify, and `MalformedError` if the
    bundle cannot be read. A broken trust root is the host's fault and not the image's, so it raises `InputError`.
    """
    authorities = _read_authorities(trust_root)
    with warnings.catch_warnings(action="ignore"):
        try:
            if len(canonical_json(bundle.material)) > limits.MAX_VERIFICATION_MATERIAL_BYTES:
                raise ValueError(f"it is over the limit of {limits.MAX_VERIFICATION_MATERIAL_BYTES:,} bytes")
            leaf = x509.load_der_x509_certificate(bundle.certificate or b"")
            signer = _read_signer(leaf)
        except Exception as error:  # cryptography parses lazily, and its errors have no common base class.
            raise MalformedError(f"the bundle's certificate or log entry cannot be read: {error}") from None
        if not any(_issued_by(leaf, authority) for authority in authorities):
            raise UntrustedSignerError(
                f"the certificate that names {signer.identity} is from an authority that {trust_root} does not hold",
                hint="run `envbuild trust update`, or for a private Sigstore set `trust_root` in the policy",
            )
        _verify_with_sigstore(raw, bundle, leaf, trust_root)
    return signer


def _verify_with_sigstore(raw: bytes, bundle: Bundle, leaf: x509.Certificate, trust_root: Path) -> None:
    """Have the sigstore library check the bundle.

    It checks the certificate chain as of the time of signing, the log entries of the certificate and of the signature,
    and the signature itself.
    """
    from sigstore import models
    from sigstore.verify import Verifier

    try:
        verifier = Verifier(trusted_root=models.TrustedRoot.from_file(str(trust_root)))
    except Exception as error:
        raise unusable_root(trust_root) from error
    try:
        parsed = models.Bundle.from_json(raw)
        signed = verifier.verify_dsse(parsed, _AnyIdentity())
    except Exception as error:  # A damaged bundle can make the library raise anything, such as AttributeError.
        reason = str(error).partition("\n")[0][:300] or type(error).__name__
        raise BadSignatureError(f"the keyless signature does not verify: {reason}") from None
    # The library parsed `raw` for itself. What it verified must be what `read_bundle` found, which the caller uses.
    if parsed.signing_certificate != leaf or signed != (bundle.payload_type, bundle.payload):
        raise MalformedError("the bundle can be read in two ways")


class _AnyIdentity:
    """A verification policy for the sigstore library that accepts every identity.

    Admission applies the host's policy to the `Signer` afterwards, so that a refusal can say who did sign.
    """

    def verify(self, cert: x509.Certificate) -> None:
        """Accept the certificate. The library takes an exception as a refusal."""


def _read_authorities(trust_root: Path) -> list[x509.Certificate]:
    """Return every certificate in the chains of the certificate authorities of a trust root."""
    try:
        return [
            x509.load_der_x509_certificate(base64.b64decode(certificate["rawBytes"]))
            for authority in read_trust_root(trust_root)["certificateAuthorities"]
            for certificate in authority["certChain"]["certificates"]
        ]
    except (KeyError, TypeError, ValueError, x509.InvalidVersion):
        raise unusable_root(trust_root) from None


def _issued_by(leaf: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        leaf.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _read_signer(leaf: x509.Certificate) -> Signer:
    """Return the identity that a certificate claims, without verifying the certificate."""
    extensions = {
        extension.oid.dotted_string: extension.value.value
        for extension in leaf.extensions
        if isinstance(extension.value, x509.UnrecognizedExtension)
    }

    def claim(number: int) -> str | None:
        value = extensions.get(f"{_FULCIO_OID}{number}")
        if value is None:
            return None
        return _decode_utf8_string(value) if number >= _ISSUER else value.decode()

    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    identities = [
        *names.get_values_for_type(x509.UniformResourceIdentifier),
        *names.get_values_for_type(x509.RFC822Name),
        *(
            _decode_utf8_string(name.value)
            for name in names.get_values_for_type(x509.OtherName)
            if name.type_id.dotted_string == f"{_FULCIO_OID}{_USERNAME}"
        ),
    ]
    issuer = claim(_ISSUER) or claim(_OLD_ISSUER)
    if not issuer or len(identities) != 1:
        raise ValueError("it does not name one identity and its issuer")
    repository = urlsplit(claim(_REPOSITORY_URI) or "").path.strip("/") or claim(_OLD_REPOSITORY)
    ref = claim(_REF) or claim(_OLD_REF)
    return Signer(identity_id(issuer, identities[0]), issuer, identities[0], repository, ref)


def _decode_utf8_string(der: bytes) -> str:
    """Return the text of a DER UTF8String, which is a tag, a length and the text's bytes."""
    if der[1] < _DER_LONG_FORM:
        start = 2
        length = der[1]
    else:
        # In the long form, the second byte says how many further bytes hold the length.
        start = 2 + der[1] - _DER_LONG_FORM
        length = int.from_bytes(der[2:start])
    if der[0] != _DER_UTF8_STRING or len(der) != start + length:
        raise ValueError("an extension is not text")
    return der[start:].decode()
