"""Rendering a verdict into the report's template.

Names and descriptions from an image are untrusted, so the template escapes everything. As a second defence, the page's
Content Security Policy allows only its own style and script, and lets it load nothing.
"""

import base64
import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from envbuild_attest.admission.rulings import Outcome, Ruling
from envbuild_attest.admission.verdict import Verdict
from envbuild_attest.advisories.flaws import SEVERITIES
from envbuild_attest.report.provenance import BuildSummary
from envbuild_attest.scan.inventory import RISKS, Model
from envbuild_core import __version__
from envbuild_core.digests import short
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count, printable

_FOLDER = Path(__file__).parent


def render_report(verdict: Verdict) -> str:
    """Return the HTML page for a verdict, whether the image was admitted or refused."""
    environment = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=format_size, short=short, counted=count)
    style, script = ((_FOLDER / name).read_text(encoding="utf-8") for name in ("style.css", "search.js"))
    return environment.get_template("page.html").render(
        verdict=verdict,
        signers=[(each.signer, BuildSummary.read(each.provenance.statement.predicate)) for each in verdict.signers],
        models=_models_by_risk(verdict),
        rulings=_rulings_by_outcome(verdict),
        now=datetime.now(UTC),
        version=__version__,
        style=Markup(style),
        script=Markup(script),
        content_security_policy=(
            f"default-src 'none'; base-uri 'none'; style-src '{_csp_hash(style)}'; script-src '{_csp_hash(script)}'"
        ),
    )


def _models_by_risk(verdict: Verdict) -> list[Model]:
    """Return the model files, riskiest first. Within one risk, those that no package ships come first."""
    if not verdict.inventory:
        return []
    return sorted(verdict.inventory.models, key=lambda model: (-RISKS.index(model.risk), bool(model.owner)))


def _rulings_by_outcome(verdict: Verdict) -> list[Ruling]:
    """Return every finding: those that refuse the image first, then by severity, then by package."""

    def place(ruling: Ruling) -> tuple[int, bool, int, str]:
        finding = ruling.match.finding
        outcome = get_args(Outcome).index(ruling.outcome)
        return outcome, not finding.malicious, SEVERITIES.index(finding.severity), finding.package

    return sorted(verdict.rulings, key=place)


def _escape_control_characters(value: object) -> object:
    """Spell out control characters, so that a name cannot reorder or hide the text around it.

    The exact type is tested because `Markup`, which holds the page's own HTML, style and script, is a subclass of
    `str`.
    """
    return printable(value) if type(value) is str else value


def _csp_hash(text: str) -> str:
    """Return the hash by which a Content Security Policy allows an inline style or script."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
