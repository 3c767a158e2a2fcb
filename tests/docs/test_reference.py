"""The manual agrees with the code: its files load, its links lead somewhere, and its tables are whole."""

import json
import re
import shlex

import pytest
from support.commands import ROOT
from support.docs import PAGES, blocks
from support.signing import make_key
from support.surface import commands, flags

import envbuild
from envbuild_attest.policy import load_policy
from envbuild_builder.specfile.loading import KEYS, load_spec
from envbuild_core import limits
from envbuild_core.parsing.units import format_size
from envbuild_core.settings import Settings

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(name):
    return (ROOT / "docs" / name).read_text()


def test_every_example_file_loads(home):
    loaders = {
        "# envbuild.toml": load_spec,
        "# policy.toml": lambda path: load_policy(path, home),
        "# settings.toml": lambda path: Settings.load(home),
    }
    make_key(home.config, "team")
    examples = [text.partition("\n") for page in PAGES for text in blocks(page, "toml")]
    assert {title for title, _, _ in examples} == loaders.keys()
    for title, _, text in examples:
        (path := home.config / title.removeprefix("# ")).write_text(text)
        assert loaders[title](path)
    assert all(json.loads(text) for page in PAGES for text in blocks(page, "json"))


def test_every_example_command_has_only_flags_that_exist():
    lines = "".join(text for page in PAGES for text in blocks(page, "sh"))
    examples = re.findall(r"\benvbuild [a-z].*?(?= -- | && | #|$)", lines, re.MULTILINE)
    assert len(examples) > 30
    for example in examples:
        (command,) = [command for name, command in commands().items() if f"{example} ".startswith(f"{name} ")]
        assert {word for word in shlex.split(example) if word.startswith("-")} <= set(flags(command)), example


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


@each_page
def test_links_that_are_defined_at_the_end_of_a_page_lead_somewhere(page):
    targets = dict(re.findall(r"(?m)^\[(\S+)\]: (\S+)$", page.read_text()))
    assert [target for target in targets.values() if not (page.parent / target).exists()] == []
    assert set(re.findall(r"(?<![`\w])\[(\w[\w/]*(?:\.py|\.nix|/))\](?!\()", page.read_text())) <= targets.keys()


def test_every_command_flag_key_and_name_is_in_the_manual():
    rows, _, options = text_of("commands.md").partition("## Output")[0].partition("## The options")
    for name, command in commands().items():
        (row,) = re.findall(rf"(?m)^\| `{name.removeprefix('envbuild ')}[ `].*", rows)
        described = row + (options if "[OPTIONS]" in row else "")
        long_flags = {flag for flag in flags(command) if flag.startswith("--")} - {"--json"}
        assert set(re.findall(r"--[a-z][\w-]*", described)) == long_flags, name
    keys = [f"{table}.{key}" for table, keys in KEYS.items() if table for key in keys]
    assert [key for key in keys if f"`{key}`" not in text_of("spec.md")] == []
    assert [name for name in envbuild.__all__ if not re.search(rf"`{name}\b", text_of("python.md"))] == []


def test_the_page_of_limits_has_each_with_its_value():
    stated = dict(re.findall(r"(?m)^\| `(\w+)` \| (.*?) \|", text_of("limits.md")))
    actual = {name: value for name, value in vars(limits).items() if name.isupper() and "_" in name}
    assert stated.keys() == actual.keys()
    assert [name for name, value in actual.items() if stated[name] not in (f"{value:,}", format_size(value))] == []
