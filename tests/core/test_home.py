"""Where envbuild keeps its state."""

from envbuild_core.home import Home


def test_without_envbuild_home_state_is_in_private_xdg_folders(tmp_path, monkeypatch):
    monkeypatch.delenv("ENVBUILD_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", "relative")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    home = Home.current()
    assert home == Home(tmp_path / "config/envbuild", tmp_path / ".local/share/envbuild", tmp_path / ".cache/envbuild")
    assert {folder.stat().st_mode & 0o777 for folder in (home.config, home.data, home.cache)} == {0o700}
