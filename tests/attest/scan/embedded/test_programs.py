"""The modules of Go programs and the crates of Rust programs."""

import zlib

import pytest
from support.samples.carriers import auditable, elf, go_information, go_program, mach_o, old_go_information, pe

from envbuild_core import limits

MODULES = {"pkg:golang/example.org/tool@v1.4.0", "pkg:golang/github.com/BurntSushi/toml@v1.3.2"}
STDLIB = "pkg:golang/stdlib@1.24.2"
CRATES = auditable(("grep", "0.3.2"), ("zstd-sys", "2.0.9+zstd.1.5.5", "runtime"), ("cc", "1.0.83", "build"))
LAYOUTS = [{"wide": wide, "order": order} for wide in (True, False) for order in "<>"]


@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_both_forms_of_build_information_are_read_in_every_kind_of_elf_file(inside, layout, stripped):
    new = elf(b".go.buildinfo", go_information(), stripped=stripped, **layout)
    old = elf(b".go.buildinfo", old_go_information(**layout), stripped=stripped, **layout)
    assert inside(new) == ({STDLIB, *MODULES}, "")
    assert inside(old) == ({"pkg:golang/stdlib@1.16.15", *MODULES}, "")


def test_programs_for_windows_and_macos_are_read(inside):
    assert inside(pe(b".data", bytes(32) + go_information())) == ({STDLIB, *MODULES}, "")
    assert inside(mach_o(b"__go_buildinfo", go_information())) == ({STDLIB, *MODULES}, "")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("dep\ta.org/x\tv1.0.0\n=>\tb.org/fork\tv1.0.1\th1:z=\n\n", {"b.org/fork@v1.0.1"}),
        ("dep\ta.org/x\tv1.0.0\n=>\t../x\t(devel)\t\n\n", {"a.org/x"}),
        ("path\ta.org/x/cmd\nmod\ta.org/x\t(devel)\t\n", {"a.org/x"}),
        ("path\tcmd/gofmt\n", {"cmd/gofmt"}),
        ("path\tcommand-line-arguments\n", set()),
        ("", set()),
    ],
)
def test_replaced_modules_and_those_without_a_version(inside, lines, expected):
    assert inside(go_program(lines)) == ({STDLIB, *(f"pkg:golang/{each}" for each in expected)}, "")


@pytest.mark.parametrize(
    ("stated", "version"),
    [("go1.22.1 X:boringcrypto", "@1.22.1"), ("go1.21rc2", "@1.21rc2"), ("go1.20", "@1.20"), ("devel +abc", "")],
)
def test_the_standard_librarys_version(inside, stated, version):
    assert inside(go_program("", stated)) == ({f"pkg:golang/stdlib{version}"}, "")


@pytest.mark.parametrize("program", [elf, pe, mach_o])
def test_crates_are_listed_unless_only_the_build_used_them(inside, program):
    expected = {"pkg:cargo/grep@0.3.2", "pkg:cargo/zstd-sys@2.0.9%2Bzstd.1.5.5"}
    assert inside(program(b".dep-v0", CRATES)) == (expected, "")


@pytest.mark.parametrize("content", [elf(b".rodata", go_information()), b"\x7fELF", b"MZ is a text", go_program()[:70]])
def test_other_programs_and_mere_mentions_carry_nothing(inside, content):
    assert inside(content) == (set(), "")


@pytest.mark.parametrize(
    ("section", "content", "reason"),
    [
        (b".go.buildinfo", go_information()[:32] + b"\xff" * 12, "damaged"),
        (b".go.buildinfo", go_information()[:32] + b"\xff\xff\x7f", "damaged"),
        (b".go.buildinfo", go_information()[:32] + b"\xff\xff\xff\xff\x7f", "over the size limit"),
        (b".go.buildinfo", old_go_information()[:16] + bytes(16), "damaged"),
        (b".dep-v0", b"not zlib", "damaged"),
        (b".dep-v0", CRATES[:-20], "not valid JSON"),
        (b".dep-v0", zlib.compress(b'{"packages": [1]}'), "damaged"),
        (b".dep-v0", zlib.compress(b"[" * 100_000), "not valid JSON"),
        (b".dep-v0", zlib.compress(bytes(limits.MAX_EMBEDDED_LIST_BYTES + 1), 1), "over the size limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_list_that_cannot_be_read_is_reported_and_never_counts_as_empty(inside, section, content, reason):
    assert reason in inside(elf(section, content))[1]


@pytest.mark.parametrize("limit", ["MAX_FILE_EMBEDDED_PACKAGES", "MAX_TREE_EMBEDDED_PACKAGES"])
def test_the_packages_up_to_a_limit_are_kept(inside, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    assert inside(go_program()) == ({STDLIB, *MODULES}, "")
    monkeypatch.setattr(limits, limit, 1)
    assert inside(go_program()) == ({STDLIB}, "it lists more packages than the limit")
