"""Printing an SBOM as tables or as CycloneDX JSON, for `sbom` and `scan`."""

import sys
from collections import Counter
from enum import StrEnum
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.display import count

_LICENSE_CHARS = 48
_FILE_STATUSES = {
    "unowned": "that no package owns",
    "modified": "changed from the package's own record",
    "unread": "that could not be read",
    "unexamined": "with packages inside that could not be read",
}


class SbomFormat(StrEnum):
    """The values of `--format`."""

    TABLE = "table"
    CYCLONEDX = "cyclonedx"


Format = Annotated[
    SbomFormat | None, typer.Option("--format", help="By default a table on a terminal, and CycloneDX JSON elsewhere.")
]


def wants_table(format_: SbomFormat | None, as_json: bool) -> bool:
    """Return whether to print tables rather than JSON. Raises if the two flags contradict each other."""
    if as_json and format_ == SbomFormat.TABLE:
        raise envbuild.InputError("--json and --format table contradict each other", hint="give one of them")
    if format_ is None:
        return not as_json and sys.stdout.isatty()
    return format_ == SbomFormat.TABLE


def print_sbom(sbom: "envbuild.Sbom", *, as_table: bool) -> None:
    """Print an SBOM as CycloneDX JSON, or as tables of its packages, models and suspect files with a line of totals."""
    if not as_table:
        output.document(sbom.document)
        return
    packages, models, files = sbom.packages, sbom.models, sbom.files
    if packages:
        output.table(("package", "version", "type", "licence", "note"), map(_package_row, packages))
        output.line()
    # One package often ships several programs that were built from the same modules.
    embedded = sorted({(each.vendored_in or "", each.name, each.version, each.ecosystem) for each in sbom.embedded})
    if embedded:
        output.table(("inside", "embedded package", "version", "type"), embedded)
        output.line()
    if models:
        rows = sorted(row for model in models for row in _model_rows(model))
        output.table(("model", "format", "risk", "shipped by"), rows)
        output.line()
    # Unowned files are common and many, so they are only counted.
    if suspect := [(file.path, file.status, file.note) for file in files if file.status != "unowned" or file.note]:
        output.table(("file", "status", "note"), suspect)
        output.line()
    statuses = Counter(file.status for file in files)
    totals = [f"{count(statuses[key], 'file')} {words}" for key, words in _FILE_STATUSES.items() if statuses[key]]
    installed = count(len(packages), "package")
    if embedded:
        installed += f" and {len(embedded):,} embedded"
    output.line(", ".join([installed, count(len(models), "model"), *totals]))


def _package_row(package: "envbuild.SbomPackage") -> tuple[str, ...]:
    licenses = ", ".join(package.licenses)
    if len(licenses) > _LICENSE_CHARS:
        licenses = licenses[: _LICENSE_CHARS - 3] + "..."
    notes = []
    if package.vendored_in is not None:
        notes.append(f"vendored in {package.vendored_in}")
    notes += [f"in {layer}" for layer in package.paths if not layer.startswith("/")]
    if package.modified:
        notes.append("modified")
    return package.name, package.version, package.ecosystem, licenses, ", ".join(notes)


def _model_rows(model: "envbuild.SbomModel") -> list[tuple[str, ...]]:
    owner = (model.owner or "").partition("?")[0]  # A purl's qualifiers would only widen the table.
    return [(path, model.format, model.risk, owner) for path in model.paths]
