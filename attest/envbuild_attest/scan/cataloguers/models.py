"""The cataloguer of models, which reads their cards from the hub's metadata that the build recorded.

The model files themselves are recognised by their content, in `scan/models/`.
"""

from typing import Any

from envbuild_attest.scan.cataloguers.licenses import license_names
from envbuild_attest.scan.cataloguers.meta import as_list, objects, read_record
from envbuild_attest.scan.cataloguers.records import Cataloguer, is_word, line, lines, purl
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import ModelCard


def read_cards(index: TreeIndex) -> dict[str, ModelCard]:
    """Return the model cards, by the file or folder that each describes."""
    records = objects(read_record(index, "models"), "models")
    return {
        str(record.get("path")).rstrip("/"): _card(record) for record in records if is_word(record.get("repository"))
    }


def _card(record: dict[str, Any]) -> ModelCard:
    repository, revision = record["repository"].strip("/"), line(record.get("revision"))
    owner, _, name = repository.rpartition("/")
    return ModelCard(
        purl=purl("huggingface", name, revision, owner),
        repository=repository,
        revision=revision,
        license=", ".join(license_names(as_list(record.get("license")))),
        task=line(record.get("task")),
        library=line(record.get("library")),
        architecture=line(record.get("architecture")),
        base_models=lines(as_list(record.get("base_model"))),
        datasets=lines(as_list(record.get("datasets"))),
        tags=lines(as_list(record.get("tags"))),
    )


CATALOGUER = Cataloguer(purl_type="huggingface", model_cards=read_cards)
