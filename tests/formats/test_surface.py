"""`public.txt` records what programs may rely on. Lines are added to it, and never removed."""

from pathlib import Path

from support.surface import surface

RECORDED = set(Path(__file__).with_name("public.txt").read_text().splitlines())


def test_no_public_command_flag_or_name_has_gone():
    assert sorted(RECORDED - surface()) == []


def test_every_public_command_flag_and_name_is_recorded():
    assert sorted(surface() - RECORDED) == []
