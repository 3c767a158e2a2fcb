"""Prints an SBOM, for `sbom` and `scan`."""

import sys
from collections import Counter
from enum import StrEnum
from typing import Annotated, Any

import typer

from envbuild.cli import output
from envbuild_attest.sbom.claims import MODEL_TYPE, Claim
from envbuild_attest.sbom.read import read_document
from envbuild_core.errors import InputError
from envbuild_core.text import count

_LICENSE_CHARS = 48
_FILE_STATUSES = {
    "unowned": "that no package owns",
    "modified": "changed from the package's own record",
    "unread": "that could not be read",
}


class SbomFormat(StrEnum):
    TABLE = "table"
    CYCLONEDX = "cyclonedx"


Format = Annotated[
    SbomFormat | None, typer.Option("--format", help="By default a table on a terminal, and CycloneDX JSON elsewhere.")
]


def wants_table(format_: SbomFormat | None, as_json: bool) -> bool:
    if as_json and format_ == SbomFormat.TABLE:
        raise InputError("--json and --format table contradict each other", hint="give one of them")
    return format_ == SbomFormat.TABLE or (format_ is None and not as_json and sys.stdout.isatty())


def print_sbom(sbom: dict[str, Any], format_: SbomFormat | None, as_json: bool) -> None:
    if not wants_table(format_, as_json):
        output.document(sbom)
        return
    components = read_document(sbom).claims.components
    models = [claim for claim in components.values() if claim.type == MODEL_TYPE]
    packages = [claim for claim in components.values() if claim.purl and claim.type != MODEL_TYPE]
    files = [claim for claim in components.values() if claim.type == "file"]
    if packages:
        rows = [_package(claim, components[claim.parent] if claim.parent else None) for claim in packages]
        output.table(("package", "version", "type", "licence", "note"), rows)
        output.line()
    if models:
        output.table(("model", "format", "risk", "shipped by"), sorted(row for m in models for row in _model(m)))
        output.line()
    if marked := [(claim.name, _property(claim, "file:status")) for claim in files if _is_marked(claim)]:
        output.table(("file", "status"), marked)
        output.line()
    statuses = Counter(_property(claim, "file:status") for claim in files)
    totals = [f"{count(statuses[key], 'file')} {words}" for key, words in _FILE_STATUSES.items() if statuses[key]]
    output.line(", ".join([count(len(packages), "package"), count(len(models), "model"), *totals]))


def _package(claim: Claim, carrier: Claim | None) -> tuple[str, ...]:
    licenses = ", ".join(claim.licenses)
    if len(licenses) > _LICENSE_CHARS:
        licenses = licenses[: _LICENSE_CHARS - 3] + "..."
    notes = [
        *([f"vendored in {carrier.name}"] if carrier else []),
        *(f"in {layer}" for layer in claim.paths if not layer.startswith("/")),
        *(["modified"] if _property(claim, "package:modified") else []),
    ]
    return claim.name, claim.version, claim.cataloguer, licenses, ", ".join(notes)


def _model(claim: Claim) -> list[tuple[str, ...]]:
    format_, risk, owner = (_property(claim, f"model:{key}") for key in ("format", "risk", "owner"))
    return [(path, format_, risk, owner.partition("?")[0]) for path in claim.paths]


def _is_marked(file: Claim) -> bool:
    return _property(file, "file:status") != "unowned"


def _property(claim: Claim, name: str) -> str:
    return dict(claim.properties).get(f"envbuild:{name}", "")
