"""The certificate authorities that this host trusts, a company's own among them."""

import os
import re
import ssl
import warnings
from contextlib import suppress
from pathlib import Path

from envbuild_core.net.indexes import configured_ca_files

_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")


def host_certificates() -> bytes:
    """As PEM, each once. Only certificates are taken from the files, which may hold keys as well."""
    defaults = ssl.get_default_verify_paths()
    named = (defaults.cafile, defaults.capath, *_SYSTEM_BUNDLES, *map(os.environ.get, _VARIABLES))
    found: dict[bytes, bytes] = {}
    for place in map(Path, dict.fromkeys(filter(None, (*named, *configured_ca_files())))):
        for file in sorted(place.glob("*.[0-9]")) if os.path.isdir(place) else [place]:
            with suppress(OSError):
                found |= {b"".join(each[1].split()): each[0] for each in _CERTIFICATE.finditer(file.read_bytes())}
    return b"".join(certificate + b"\n" for certificate in found.values())


def client_context(certificates: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    for certificate in _CERTIFICATE.finditer(certificates):
        with suppress(ssl.SSLError):
            context.load_verify_locations(cadata=certificate[0].decode())
    return context


def java_trust_store(certificates: bytes) -> bytes:
    """The same authorities as a PKCS #12 file without a password, since Java reads no PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    entries = []
    for number, certificate in enumerate(_CERTIFICATE.finditer(certificates)):
        # Some old authorities have a serial number of zero, of which the library warns.
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            entries.append(pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(certificate[0]), b"%d" % number))
    with warnings.catch_warnings(action="ignore"):
        return pkcs12.serialize_java_truststore(entries, NoEncryption())
