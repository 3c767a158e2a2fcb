"""The readers of a project's files. Each adds what one kind of file asks for to a `Wanted`, and runs none of it.

`source.py` chooses the reader for the file in `python.from`; start there.

- Unlocked requirements: `requirements_txt.py`, and `project.py` with `declared.py` and `groups.py`.
- Locks: `uv_lock.py`, `pylock.py`, `pdm_lock.py`, `pipfile_lock.py` and `poetry/lock.py`, which share `locked.py`.
- The managers' own tables in pyproject.toml: `uv_settings.py`, `pdm_settings.py` and `poetry/tables.py`.
"""
