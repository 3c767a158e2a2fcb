"""Writing files atomically."""

import pytest

from envbuild_core.files import replacing


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "file") as file:
        file.write(b"new" * (1 // 0))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
