"""The page that `verify --html` writes, loaded in a real browser."""

import os
import re
import shutil
import subprocess

import pytest
from support.commands import envbuild
from support.hosts import advisory
from support.samples.images import SITE, flip
from support.samples.pickles import dangerous

pytestmark = pytest.mark.slow
MARKUP = "</td><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"


@pytest.fixture
def shown(peer, tmp_path):
    """A function that writes the report of a refused image, and returns its DOM after the script has run."""
    browser = shutil.which("google-chrome") or peer("chromium")

    def show(image, fragment=""):
        envbuild("verify", image, "--html", tmp_path / "report.html", status=3)
        quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
        options = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
        options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
        options += ["--no-sandbox"] if os.geteuid() == 0 else []
        page = (tmp_path / "report.html").as_uri() + fragment
        return subprocess.run(
            [browser, *options, "--dump-dom", page], capture_output=True, text=True, check=True
        ).stdout

    return show


def test_the_page_shows_the_evidence_searches_packages_and_keeps_their_text_as_text(host, shown):
    files = {f"{SITE}/odd-1.egg-info": f"Name: odd\nVersion: 1\nSummary: {MARKUP}\n", "models/<b>.pkl": dangerous()}
    host.import_advisories(advisory(summary=MARKUP))
    page = shown(host.signed(files), "#search=idna")
    assert "<title>small is refused" in page
    assert all(text in page for text in (host.key.id, "TEST-1", "posix.system", "/models/&lt;b&gt;.pkl"))
    assert (page.count("<script"), page.count("<img"), page.count("&lt;script&gt;")) == (1, 0, 2)
    assert re.findall(r'<tr data-purl="([^"]*)">', page) == ["pkg:pypi/idna@3.6"]
    assert not re.search(r"<[^>]* (src|href)=", page)


def test_what_admission_did_not_reach_is_not_checked(host, shown):
    flip((image := host.signed()) / "rootfs.erofs")
    page = shown(image)
    assert "digest-mismatch" in page
    assert page.count("admission did not get this far") == 3
