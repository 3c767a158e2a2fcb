"""Finding and reading a spec, and the JSON Schema that is generated from its keys."""

import codecs
import json
import tomllib

import jsonschema_rs
import pytest
from support.commands import ROOT, envbuild
from support.samples.images import write_tree

from envbuild import InputError
from envbuild_builder.lock.file import input_digests
from envbuild_builder.spec.releases import RELEASES
from envbuild_builder.specfile.loading import KEYS, find_specs, load_spec
from envbuild_builder.specfile.schema import render_schema

SCHEMA = json.loads((ROOT / "docs/envbuild.schema.json").read_text())
MISTAKES = [
    ('[debian]\npackges = ["git"]', "unknown key `debian.packges`", "did you mean `packages`?"),
    ('[pyhton]\npackages = ["a"]', "unknown key `pyhton`", "did you mean `python`?"),
    ('[debian]\npackages = "git"', "`debian.packages` must be a list", 'packages = ["git"]'),
    ('[debian]\nrelease = "trixi"', "must be one of trixie, bookworm", "did you mean `trixie`?"),
    ("[python]\nversion = 3.11", "must be text in quotes", 'version = "3.11"'),
    ('[python]\nversion = "3.7"', "not a version of Python from 3.8 on", '"3.12"'),
    ('[debian]\npackages = ["git; reboot"]', "is not a Debian package", "name=version"),
    ('[files]\n"opt/app" = "app"', "is not a path in the image", "absolute"),
    ('[env]\n"A B" = "c"', "is not a variable name", "underscores"),
    ("[env]\nA = 1", "`env.A` must be text in quotes", ""),
    ('[sandbox]\nmemory = "2 gigs"', "is not a size", "4GiB"),
    ('[sandbox]\nprepare = "make"', "must be a list of text", 'prepare = ["make"]'),
    ("[sandbox]\ncpus = 0", "must be at least 1", ""),
    ('[[models]]\npath = "/models/a"', "or `file` must be given", ""),
]
BEYOND_THE_SCHEMA = [
    ("[python]\nversion = 3.10", "must be text in quotes", 'version = "3.10"'),
    ('[files]\n"/usr/lib/envbuild/guest" = "a"', "the sandbox reserves /usr/lib/envbuild", "/opt"),
    ('[files]\n"/opt/a" = "a"\n"/opt//a/" = "b"', "names /opt/a a second time", ""),
    ('[files]\n"/opt/a" = "/etc/passwd"', "is not a path relative to the spec", ""),
    ('[sandbox]\nprepare = [" "]', "`sandbox.prepare` is wrong: a command is empty", "remove it"),
    ('[sandbox]\nprepare = ["a\\u0000"]', "holds a NUL character", "remove"),
    pytest.param(f'[sandbox]\nprepare = ["{"é" * 40_000}"]', "over the limit of 65,536 bytes", "script", id="long"),
    pytest.param(f"[sandbox]\nprepare = {['true'] * 65}", "has 65 commands", "script", id="many"),
    ('[sandbox]\nallow_hosts = ["@crate"]', "is not a host pattern or an alias", "`@crates`"),
    ('[sandbox]\nmemory = "64MiB"', "must be at least 192 MiB", ""),
    ('[sandbox]\nallow_hosts = ["https://example.com/"]', "is not a host pattern", "no scheme"),
    ("setup = [\u201ctrue\u201d]", "is not valid TOML", "curly quotes"),
    ("setup =\u00a0[]", "is not valid TOML", "no-break spaces"),
]


@pytest.mark.parametrize(("text", "problem", "fix"), MISTAKES + BEYOND_THE_SCHEMA)
def test_a_mistake_names_the_file_the_key_and_the_fix(project, text, problem, fix):
    with pytest.raises(InputError) as caught:
        _ = project.write(text).spec
    assert "envbuild.toml" in caught.value.message
    assert problem in caught.value.message
    assert fix in (caught.value.hint or "")


def test_a_mistake_exits_with_2_and_writes_no_lock(project):
    result = envbuild("lock", cwd=project.write("[debian]\npackges = []").folder, status=2)
    assert "did you mean `packages`?" in result.stderr
    assert not project.folder.joinpath("envbuild.lock").exists()


@pytest.mark.parametrize("text", [text for text, _, _ in MISTAKES])
def test_the_schema_finds_the_same_mistakes(text):
    assert not jsonschema_rs.is_valid(SCHEMA, tomllib.loads(f'name = "a"\n{text}'))


def test_the_schema_has_the_loaders_keys_and_takes_the_examples():
    for table, keys in KEYS.items():
        described = SCHEMA["properties"][table] if table else SCHEMA
        assert set(described.get("items", described)["properties"]) == set(keys)
    assert SCHEMA["properties"]["debian"]["properties"]["release"]["enum"] == list(RELEASES)
    for example in find_specs(ROOT / "envs"):
        jsonschema_rs.validate(SCHEMA, tomllib.loads(example.read_text()))
        assert load_spec(example).name == example.stem


def test_the_committed_schema_is_the_generated_one():
    assert (ROOT / "docs/envbuild.schema.json").read_text() == render_schema(), "run `./dev schema`"


SAVED_AS = {
    "a byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16 from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "comments": lambda text: ("# café\n" + text.replace("\n", "  # why\n\n")).encode(),
    "capitals": lambda text: text.replace("pandas", "Pandas").replace("a-b", "A_B").replace("git", "Git").encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_mean_the_same_however_they_were_saved(tmp_path, save):
    files = {
        "envbuild.toml": 'name = "a"\n[debian]\npackages = ["git"]\n[python]\nfrom = "mes besoins/été.txt"\n',
        "mes besoins/été.txt": "pandas>=2\n-r more.txt\n",
        "mes besoins/more.txt": "a-b[x]==1\n",
    }
    clean = write_tree(tmp_path / "clean", files)
    saved = write_tree(tmp_path / "saved", {path: save(text) for path, text in files.items()})
    digests = [input_digests(load_spec(folder / "envbuild.toml")) for folder in (clean, saved)]
    assert digests[0] == digests[1]
    (clean / "mes besoins/more.txt").write_text("a-b[x]==2\n")
    assert input_digests(load_spec(clean / "envbuild.toml"))["python"] != digests[0]["python"]


def test_a_python_version_picks_its_release(project):
    assert project.write('[python]\nversion = "3.11"').spec.release.name == "bookworm"
    assert project.write("").spec.release.name == "trixie"


def test_without_a_spec_every_one_in_envs_is_meant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="envbuild init"):
        find_specs(None)
    write_tree(tmp_path, {"envs/b.toml": "", "envs/a.toml": ""})
    assert list(map(str, find_specs(None))) == ["envs/a.toml", "envs/b.toml"]
    write_tree(tmp_path, {"envbuild.toml": ""})
    assert list(map(str, find_specs(None))) == ["envbuild.toml"]
