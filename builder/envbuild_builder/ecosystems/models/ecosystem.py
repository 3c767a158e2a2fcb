"""The `[[models]]` tables of a spec, and the implementation of the ecosystem protocol for models."""

import posixpath
import re

from envbuild_builder.ecosystems.models.entries import HubModel, ModelsSection
from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest
from envbuild_builder.spec.keys import TableListKey, TextKey, TextListKey
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.values import local_path, one_line, sorted_set
from envbuild_core.errors import InputError
from envbuild_core.guest_layout import MODELS
from envbuild_core.parsing.tables import Table


def _repository(text: str) -> str:
    name = text.strip().removeprefix("https://huggingface.co/").rstrip("/")
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII):
        raise InputError(f"{text!r} is not a Hugging Face repository", hint='write "owner/name"')
    return name


_REPOSITORY = TextKey("huggingface", "A Hugging Face repository, as owner/name.", _repository)
_REVISION = TextKey("revision", "A branch, tag or commit of the repository.", one_line)
_INCLUDE = TextListKey("include", "Patterns for the repository's files to take. By default all are taken.", one_line)
_FILE = TextKey("file", "A local file or folder, relative to the spec.", local_path)
_PATH = TextKey("path", f"Where the model goes in the image. By default it goes under {MODELS}.", pattern="^/")
_TABLES = TableListKey(
    "models",
    "Models, each from a repository or from a local file.",
    (_REPOSITORY, _REVISION, _INCLUDE, _FILE, _PATH),
    either=(_REPOSITORY, _FILE),
)


class ModelsEcosystem(Ecosystem[tuple[HubModel, ...], ModelsSection]):
    """Models. Its options are the spec's repositories, sorted by their paths in the image."""

    key = _TABLES
    section_type = ModelsSection

    def read_options(self, top: Table, placements: Placements) -> tuple[HubModel, ...]:
        """Read `[[models]]`. A model that is a local `file` is added to the spec's files, and is not returned."""
        models = []
        for table in _TABLES.read(top):
            if repository := _REPOSITORY.read(table):
                path = placements.claim(table, _PATH.name, _repository_path(table, repository))
                models.append(HubModel(repository, _REVISION.read(table), sorted_set(_INCLUDE.read(table)), path))
            else:
                _place_local_model(table, placements)
        return tuple(sorted(models, key=lambda model: model.path))

    def inputs(self, spec: Spec) -> LockInputs | None:
        """Return the repositories that the spec asks for, if any."""
        models = self.options(spec)
        return LockInputs([model._asdict() for model in models]) if models else None

    def resolve(self, request: LockRequest[ModelsSection]) -> ModelsSection:
        """Pin each repository to a commit, and each of its files to a hash."""
        from envbuild_builder.ecosystems.models.hub import pin

        return pin(request, self.options(request.spec))


def _repository_path(table: Table, repository: str) -> str:
    if _PATH.name not in table:
        return f"{MODELS}/{posixpath.basename(repository)}"
    return _PATH.read(table) or f"{MODELS}/"


def _place_local_model(table: Table, placements: Placements) -> None:
    """Add a local model to the spec's files. A `path` that ends in a slash names the folder to put it in."""
    file = _FILE.read(table) or ""
    path = _PATH.read(table) or f"{MODELS}/"
    if path.endswith("/"):
        path += posixpath.basename(file)
    placements.files[placements.claim(table, _PATH.name, path)] = file
    for key in (_REVISION, _INCLUDE):
        if key.name in table:
            raise table.error(key.name, "goes with `huggingface`, not with `file`")
