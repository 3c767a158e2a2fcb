"""Helpers for inspecting and validating CycloneDX documents."""

import json
from functools import cache
from pathlib import Path

import cyclonedx
import jsonschema_rs

_SCHEMAS = Path(cyclonedx.__file__).parent / "schema/_res"


def components(parent):
    """Return all the components of a document or a component, including nested ones."""
    return [each for child in parent.get("components", ()) for each in (child, *components(child))]


def properties(component):
    """Return a component's properties by name, without the `envbuild:` prefix."""
    return {item["name"].removeprefix("envbuild:"): item["value"] for item in component.get("properties", ())}


def schema_errors(sbom):
    """Return a message for each way in which a document breaks the CycloneDX 1.6 schema."""
    return [error.message[:300] for error in _validator().iter_errors(sbom)]


@cache
def _validator():
    def load(name):
        return json.loads((_SCHEMAS / name.rpartition("/")[2]).read_text())

    return jsonschema_rs.validator_for(load("bom-1.6.SNAPSHOT.schema.json"), retriever=load, validate_formats=True)
