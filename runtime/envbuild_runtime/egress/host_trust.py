"""Collects the certificate authorities that the host trusts, including any of a company's own."""

import os
import re
import ssl
import warnings
from contextlib import suppress
from pathlib import Path

from envbuild_core.net.indexes import configured_ca_files

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")


def host_certificates() -> bytes:
    """Return the certificates of the authorities that the host trusts, as PEM and without duplicates.

    They come from the system's bundles, and from the files that variables and tools' configurations name. Such a file
    may hold a private key as well, and the result goes into the guest, so only the certificates are taken from it.
    """
    defaults = ssl.get_default_verify_paths()
    named = (defaults.cafile, defaults.capath, *_SYSTEM_BUNDLES, *map(os.environ.get, _CA_VARIABLES))
    found: dict[bytes, bytes] = {}
    for place in map(Path, dict.fromkeys(filter(None, (*named, *configured_ca_files())))):
        # In a folder, OpenSSL trusts the files that are named HASH.N.
        files = sorted(place.glob("*.[0-9]")) if os.path.isdir(place) else [place]
        for file in files:
            with suppress(OSError):
                for match in _CERTIFICATE.finditer(file.read_bytes()):
                    base64_without_whitespace = b"".join(match[1].split())
                    found[base64_without_whitespace] = match[0]
    return b"".join(certificate + b"\n" for certificate in found.values())


def client_context(certificates: bytes) -> ssl.SSLContext:
    """Return a TLS client context that trusts the PEM `certificates`, skipping any that OpenSSL cannot load."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    for certificate in _CERTIFICATE.finditer(certificates):
        with suppress(ssl.SSLError):
            context.load_verify_locations(cadata=certificate[0].decode())
    return context


def java_trust_store(certificates: bytes) -> bytes:
    """Return the PEM `certificates` as a PKCS #12 file without a password, since Java's trust store cannot be PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    entries = []
    for number, certificate in enumerate(_CERTIFICATE.finditer(certificates)):
        # Some old authorities have a serial number of zero, which cryptography warns about.
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            entries.append(pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(certificate[0]), b"%d" % number))
    with warnings.catch_warnings(action="ignore"):
        return pkcs12.serialize_java_truststore(entries, NoEncryption())
