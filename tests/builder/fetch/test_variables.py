"""A project's file cannot send the host's variables to a host that the user has not named."""

from dataclasses import replace

import pytest
from support.samples.packages import wheel
from support.servers.mirrors import Mirror

from envbuild import InputError
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.variables import expand_variables


@pytest.fixture(autouse=True)
def _token(monkeypatch, no_user_mirrors):
    monkeypatch.setenv("TOKEN", "hunter2")


def requiring(project, server):
    filename, data = wheel("private", "1.0")
    server.files[f"/hunter2/{filename}"] = data
    url = f"{server.server.url}/${{TOKEN}}/{filename}"
    project.write('[python]\nfrom = "requirements.txt"', {"requirements.txt": f"private @ {url}\n"})
    return url


def test_a_variable_goes_to_the_users_own_index(project, index):
    requiring(project, index)
    assert project.resolve() == {"private": "1.0"}


def test_another_host_gets_nothing_until_the_settings_name_it(project, index, home):
    with Mirror().running() as other:
        url = requiring(project, other)
        with pytest.raises(
            InputError, match=rf'\$TOKEN.*expand_variables_for = \["{other.server.address}"\]'
        ) as caught:
            project.resolve()
        assert (other.server.requests, "hunter2" in str(caught.value)) == ([], False)
        home.settings.write_text(f'expand_variables_for = ["{other.server.address}"]')
        assert project.resolve() == {"private": "1.0"}

        locked = replace(project.artifact("private"), origin=url)
        with Fetcher(home) as fetcher:
            assert fetcher.fetch(locked).sha256 == locked.sha256
            home.settings.unlink()
            with pytest.raises(InputError, match="expand_variables_for"):
                fetcher.fetch(locked)


@pytest.mark.parametrize(
    "url",
    [
        "https://${TOKEN}.other.test/a.whl",
        "https://files.test.other.test/${TOKEN}",
        "https://files.test@other.test/${TOKEN}",
        "https://other.test\\@files.test/${TOKEN}",
        "https://files.test:8443/${TOKEN}",
        "git+https://${TOKEN}@other.test/a.git",
    ],
)
def test_an_address_cannot_pass_for_a_trusted_one(home, url):
    home.settings.write_text('expand_variables_for = ["files.test"]')
    assert expand_variables("a", "git+https://${TOKEN}@files.test/a", home) == "git+https://hunter2@files.test/a"
    with pytest.raises(InputError, match="expand_variables_for") as caught:
        expand_variables("a", url, home)
    assert "hunter2" not in str(caught.value)
