"""Checking a keyless bundle against a trust root file, and reading the identity in its certificate."""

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

# Fulcio's extensions. The first generation holds bare text, and the second a DER UTF8String.
_FULCIO = "1.3.6.1.4.1.57264.1."
_OLD_ISSUER, _OLD_REPOSITORY, _OLD_REF, _USERNAME = 1, 5, 6, 7
_ISSUER, _REPOSITORY_URI, _REF = 8, 12, 14


def certified_signer(raw: bytes, bundle: Bundle, trust_root: Path) -> Signer:
    """The identity that signed `bundle`, as read from `raw`."""
    authorities = _authorities(trust_root)
    with warnings.catch_warnings(action="ignore"):
        try:
            if len(canonical_json(bundle.material)) > limits.MAX_VERIFICATION_MATERIAL_BYTES:
                raise ValueError(f"it is over the limit of {limits.MAX_VERIFICATION_MATERIAL_BYTES:,} bytes")
            leaf = x509.load_der_x509_certificate(bundle.certificate or b"")
            signer = _identity(leaf)
        except Exception as error:  # cryptography parses lazily, and has a class for each fault
            raise MalformedError(f"the bundle's certificate or log entry cannot be read: {error}") from None
        if not any(_issued_by(leaf, authority) for authority in authorities):
            raise UntrustedSignerError(
                f"the certificate that names {signer.identity} is from an authority that {trust_root} does not hold",
                hint="run `envbuild trust update`, or for a private Sigstore set `trust_root` in the policy",
            )
        _verify(raw, bundle, leaf, trust_root)
    return signer


def _verify(raw: bytes, bundle: Bundle, leaf: x509.Certificate, trust_root: Path) -> None:
    """The chain at the signed time, the certificate's and the signature's log entries, and the signature."""
    from sigstore import models
    from sigstore.verify import Verifier

    try:
        verifier = Verifier(trusted_root=models.TrustedRoot.from_file(str(trust_root)))
    except Exception as error:
        raise unusable_root(trust_root) from error
    try:
        parsed = models.Bundle.from_json(raw)
        signed = verifier.verify_dsse(parsed, _AnyIdentity())
    except Exception as error:  # the library lets AttributeError and the like through on damaged bundles
        reason = str(error).partition("\n")[0][:300] or type(error).__name__
        raise BadSignatureError(f"the keyless signature does not hold: {reason}") from None
    if parsed.signing_certificate != leaf or signed != (bundle.payload_type, bundle.payload):
        raise MalformedError("the bundle can be read in two ways")


class _AnyIdentity:
    """The policy is applied to the `Signer` afterwards, so that a verdict can say who did sign."""

    def verify(self, cert: x509.Certificate) -> None:
        return


def _authorities(trust_root: Path) -> list[x509.Certificate]:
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


def _identity(leaf: x509.Certificate) -> Signer:
    values = {
        e.oid.dotted_string: e.value.value for e in leaf.extensions if isinstance(e.value, x509.UnrecognizedExtension)
    }

    def claim(number: int) -> str | None:
        value = values.get(f"{_FULCIO}{number}")
        return None if value is None else _utf8_string(value) if number >= _ISSUER else value.decode()

    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    identities = [
        *names.get_values_for_type(x509.UniformResourceIdentifier),
        *names.get_values_for_type(x509.RFC822Name),
        *(
            _utf8_string(name.value)
            for name in names.get_values_for_type(x509.OtherName)
            if name.type_id.dotted_string == f"{_FULCIO}{_USERNAME}"
        ),
    ]
    issuer = claim(_ISSUER) or claim(_OLD_ISSUER)
    if not issuer or len(identities) != 1:
        raise ValueError("it does not name one identity and its issuer")
    repository = urlsplit(claim(_REPOSITORY_URI) or "").path.strip("/") or claim(_OLD_REPOSITORY)
    ref = claim(_REF) or claim(_OLD_REF)
    return Signer(identity_id(issuer, identities[0]), issuer, identities[0], repository, ref)


def _utf8_string(der: bytes) -> str:
    start = 2 if der[1] < 0x80 else 2 + der[1] - 0x80
    length = der[1] if der[1] < 0x80 else int.from_bytes(der[2:start])
    if der[0] != 0x0C or len(der) != start + length:
        raise ValueError("an extension is not text")
    return der[start:].decode()
