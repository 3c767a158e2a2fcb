"""Looking into CycloneDX documents."""

import json
from functools import cache
from pathlib import Path

import cyclonedx
import jsonschema_rs

_SCHEMAS = Path(cyclonedx.__file__).parent / "schema/_res"


def components(parent):
    """All of them, nested ones too."""
    return [each for child in parent.get("components", ()) for each in (child, *components(child))]


def properties(component):
    return {item["name"].removeprefix("envbuild:"): item["value"] for item in component.get("properties", ())}


def schema_errors(sbom):
    return [error.message[:300] for error in _validator().iter_errors(sbom)]


@cache
def _validator():
    def load(name):
        return json.loads((_SCHEMAS / name.rpartition("/")[2]).read_text())

    return jsonschema_rs.validator_for(load("bom-1.6.SNAPSHOT.schema.json"), retriever=load, validate_formats=True)
