"""Loading a policy: it reads the same in every text encoding, and any mistake in it is an error."""

import codecs
import subprocess
import sys
from dataclasses import replace

import pytest
from support.commands import envbuild
from support.signing import make_key, write_policy

from envbuild import EnvbuildError
from envbuild_attest.policy import load_policy

POLICY = """threshold = 2  # two rebuilds
[[signers]]
key = "clé publique.pub"
[models]
pickle = "deny"
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("treshold = 2", "did you mean `threshold`?"),
        ("threshold = 0", "at least 1"),
        ("threshold = true", "whole number"),
        ("format = 2\nnovelty = 1", "format version 2"),
        ('[model]\npickle = "deny"', "did you mean `models`?"),
        ('[models]\npickles = "deny"', "`models.pickles`"),
        ('[models]\npickle = "Deny"', "did you mean `deny`?"),
        ('[models]\nallow = ["sha256:abc"]', "not a digest"),
        ("[models]\nthreshold = 2", "`models.threshold`"),
        ('[advisories]\ndeny = "hgih"', "did you mean `high`?"),
        ('[advisories]\nmax_age = "7"', "not a duration"),
        ('[advisories]\nignore = [{ id = "CVE-1" }]', "reason` is required"),
        ('[advisories]\nignore = [{ id = "CVE-1", reason = "r", untill = 2027-01-01 }]', "did you mean `until`?"),
        ('[advisories]\nignore = [{ reason = "r" }]', "or `package` is required"),
        ('[advisories]\nignore = [{ id = "", package = "pkg:pypi/a", reason = "r" }]', "id` is required"),
        ('[advisories]\nignore = [{ package = "perl", reason = "r" }]', "not a package URL"),
        ('[advisories]\nkernel = "allow"', "must be one of warn, deny"),
        ("[advisories]\nembedded = true", "text in quotes"),
        ('[advisories]\nvex = ["absent.json"]', "relative to the policy"),
        ('[packages]\ndeny = "pkg:pypi/a"', "must be a list"),
        ('[packages]\ndeny = ["requests"]', "not a package URL"),
        ('[packages]\ndeny = ["pkg:pipy/requests"]', "no image has packages of the type"),
        ('[packages]\ndeny = ["pkg:pypi/requests==2.0"]', "not a package URL"),
        ('[packages]\ndeny = ["pkg:pypi/requests@2.*"]', "not a package URL"),
        ('[revoked]\nsigners = ["team.pub"]', "not a signer id"),
        ('[revoked]\nimages = ["analyst"]', "not a digest"),
        ('[sandbox]\nrequire_kvm = "true"', "true or false"),
        ('[sandbox]\nmax_memory = "8 gigs"', "not a size"),
        ('[sandbox]\nallow_hosts = ["https://example.com"]', "not a host pattern"),
        ('[signers]\nkey = "a.pub"', "[[signers]]"),
        ('[[signers]]\nkey = "absent.pub"', "relative to the policy"),
        ('[[signers]]\nkey = "a.pub"\nref = "main"', "cannot go with `key`"),
        ('[[signers]]\nrepository = "a/b"', "`issuer` is required"),
        ('[[signers]]\nissuer = "https://ci.example"\nref = "main"', "all of that issuer's users"),
        ('[[signers]]\nissuer = "https://ci.example"\nrepository = ""', "is required"),
        ('trust_root = "absent.json"', "is not a file"),
        ("threshold = \u201c2\u201d", "curly quotes"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(home, text, expected):
    home.policy.write_text(text)
    with pytest.raises(EnvbuildError) as caught:
        load_policy(None, home)
    assert str(home.policy) in str(caught.value)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
    ],
    ids=["byte-order-mark", "crlf", "powershell", "utf-16-unmarked"],
)
def test_a_policy_reads_the_same_however_it_was_saved(home, tmp_path, save):
    make_key(tmp_path, "clé publique")
    (tmp_path / "clean.toml").write_text(POLICY)
    (tmp_path / "saved.toml").write_bytes(save(POLICY))
    clean, saved = (load_policy(tmp_path / name, home) for name in ("clean.toml", "saved.toml"))
    assert (clean.threshold, clean.models.deny_pickles, len(clean.keys)) == (2, True, 1)
    assert replace(saved, path=clean.path, digest=clean.digest) == clean


def test_a_policy_that_is_named_but_absent_is_an_error(host):
    assert "absent.toml" in envbuild("verify", host.signed(), "--policy", "absent.toml", status=2).stderr


def test_loading_a_policy_imports_no_cryptography(home, key):
    write_policy(home.policy, key)
    code = (
        "import sys; from envbuild_attest.policy import load_policy; from envbuild_core.home import Home;"
        "assert len(load_policy(None, Home.current()).keys) == 1;"
        "assert not {'cryptography', 'sigstore', 'in_toto', 'requests'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
