"""The certificate authorities that this host trusts, a company's own among them."""

import os
import re
import ssl
from contextlib import suppress
from pathlib import Path

from envbuild_core.indexes import configured_ca_files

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
