"""The rules for names, addresses, TLS server names, logins and secrets. Nothing here opens a connection."""

import ssl
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbuild import InputError
from envbuild_core.parsing.hosts import HostPattern
from envbuild_runtime.egress.aliases import IndexAccess
from envbuild_runtime.egress.client_hello import read_hello
from envbuild_runtime.egress.proxy import Egress
from envbuild_runtime.egress.rules import Allowlist, Destination, EgressDeniedError, scope_of
from envbuild_runtime.egress.secrets import read_secrets

API = Destination("api.example.com", 443)


def allowlist(*patterns, indexes=()):
    return Allowlist(tuple(map(HostPattern.parse, patterns)), frozenset(indexes))


@pytest.mark.parametrize(
    ("scope", "addresses"),
    [
        ("loopback", "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
        ("private", "10.1.2.3 172.31.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1"),
        ("link-local", "169.254.1.1 fe80::1"),
        ("reserved", "0.0.0.0 :: 224.0.0.1 255.255.255.255 192.0.2.1 2002:7f00:1::"),
    ],
)
def test_a_name_that_resolves_to_a_non_public_address_is_refused_unless_that_address_is_allowed(scope, addresses):
    for address in addresses.split():
        assert scope_of(address) == scope
        with pytest.raises(EgressDeniedError, match=f"a {scope} address"):
            allowlist(API.host).usable_addresses(API, [address])
        assert allowlist(API.host, str(HostPattern(address))).usable_addresses(API, [address]) == [address]


def test_of_mixed_answers_only_the_public_ones_are_used():
    assert allowlist(API.host).usable_addresses(API, ["10.0.0.1", "93.184.216.34"]) == ["93.184.216.34"]


@pytest.mark.parametrize("address", ["10.0.0.1", "127.0.0.1", "192.0.2.1", "198.18.0.7", "240.0.0.9", "2001:db8::1"])
def test_the_users_own_index_may_be_wherever_a_vpn_or_a_cache_puts_it(address):
    assert allowlist(indexes=[API]).usable_addresses(API, [address]) == [address]


def test_not_even_an_index_may_be_at_a_link_local_or_metadata_address():
    addresses = "169.254.1.1 fe80::1 ::ffff:169.254.1.1 2002:a9fe:101:: 168.63.129.16 100.100.100.200 192.0.0.192"
    for address in [*addresses.split(), "fd00:ec2::254", "0.0.0.0", "224.0.0.1"]:
        with pytest.raises(EgressDeniedError):
            allowlist(indexes=[API]).usable_addresses(API, [address])


@pytest.mark.parametrize(
    "authority", ["example.com", "api.example.com:22", "notexample.com", "api.example.com.evil.test", "0x7f.1", "a@b"]
)
def test_a_pattern_allows_no_more_than_it_says(authority):
    rules = allowlist("*.example.com")
    rules.check_name(Destination.parse("API.Example.com.", 443))
    with pytest.raises(EgressDeniedError):
        rules.check_name(Destination.parse(authority, 443))


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), outgoing, False, name).do_handshake()
    return outgoing.read()


def test_the_server_name_is_found_however_the_hello_is_split():
    whole = client_hello(API.host)
    records = iter([b"\x16\x03\x01\x00\x01" + bytes([byte]) for byte in whole[5:]])
    assert read_hello(whole, bytes) == (API.host, whole)
    assert read_hello(b"", lambda: next(records))[0] == API.host


@settings(derandomize=True, deadline=None)
@given(st.integers(0), st.binary(max_size=4))
def test_a_damaged_hello_gives_a_name_or_a_denial(at, noise):
    whole = client_hello(API.host)
    damaged = whole[: at % len(whole)] + noise + whole[at % len(whole) + 1 :]
    with suppress(EgressDeniedError):
        assert read_hello(damaged, bytes)[1] == damaged


READS = {
    "@pypi": (
        "/team/simple/ /team/simple/leaf/ /team/files/ab/leaf-1.0%2Bcpu-py3-none-any.whl.metadata /team/leaf-1.tar.gz",
        "/admin /team/admin /team/api/tokens /team/simple/../admin /team/simple/%2e%2e/ /team/admin;.whl /x/a.whl",
    ),
    "@npm": (
        "/leaf /@team%2fleaf /@team/leaf /leaf/1.2.3 /leaf/-/leaf-1.0.0.tgz /@team/leaf/-/@team/leaf-1.0.0.tgz",
        "/-/npm/v1/tokens /-/whoami /%2d/npm/v1/tokens /%252d/whoami /leaf/../-/whoami /api/tokens /-/user?a.tgz",
    ),
}


@pytest.mark.parametrize("alias", READS)
def test_an_indexs_login_is_only_for_reading_packages_and_the_user_is_told(alias, home, monkeypatch):
    monkeypatch.setenv("ENVBUILD_MIRROR_PYTHON", "https://me:secret@api.example.com/team/simple")
    monkeypatch.setenv("ENVBUILD_MIRROR_NPM", "https://me:secret@api.example.com")
    (login,) = IndexAccess.load([alias], home).logins
    reads, others = (paths.split() for paths in READS[alias])
    assert [path for path in reads + others if login.covers(b"GET", path)] == reads
    assert not any(login.covers(b"PUT", path) for path in reads)
    assert "with your login" in Egress([alias], [], home=home, log=None).describe()


@pytest.mark.parametrize(
    ("given", "cause"), [("hunter2", "NAME@HOST"), ("UNSET@a.test", "not set"), ("TWO@a.test", "line")]
)
def test_a_wrong_secret_is_explained_and_not_repeated(monkeypatch, given, cause):
    monkeypatch.setenv("TWO", "hunter2\nX-Other: header")
    with pytest.raises(InputError, match=cause) as caught:
        read_secrets([given])
    assert "hunter2" not in str(caught.value)
