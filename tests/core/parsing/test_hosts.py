"""The patterns in `allow_hosts`, and the spelling of hosts."""

import pytest

from envbuild_core.errors import InputError
from envbuild_core.parsing.hosts import HostPattern, canonical_host


@pytest.mark.parametrize(
    ("pattern", "host", "port", "allowed"),
    [
        ("API.Example.com.", "api.example.com", 443, True),
        ("api.example.com", "api.example.com", 22, False),
        ("api.example.com:8443", "api.example.com", 443, False),
        ("*.example.com", "a.b.example.com", 80, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("[0:0::1]:80", "::1", 80, True),
    ],
)
def test_host_patterns(pattern, host, port, allowed):
    assert HostPattern.parse(pattern).matches(host, port) is allowed


@pytest.mark.parametrize(
    "text", ["*", "a.*.com", "*.127.0.0.1", "host:0", "host:70000", "a b", "user@host", "@pipy", ""]
)
def test_wrong_host_patterns(text):
    with pytest.raises(InputError, match="not a host pattern"):
        HostPattern.parse(text)


@pytest.mark.parametrize("text", ["0x7f.1", "2130706433", "127.1", "0177.0.0.1", "fe80::1%eth0", "a..b"])
def test_other_spellings_of_an_address_are_not_names(text):
    assert canonical_host(text) is None
