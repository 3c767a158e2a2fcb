"""Filling in the page. Everything from an image is escaped, and the page's own policy lets no other script run."""

import base64
import hashlib
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from envbuild_attest.admission.verdict import Verdict
from envbuild_attest.policy.model import SEVERITIES
from envbuild_attest.report.provenance import Chain
from envbuild_attest.scan.inventory import RISKS
from envbuild_core import __version__
from envbuild_core.digests import short
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count, printable

_FOLDER = Path(__file__).parent
_WORST_FIRST = (*reversed(SEVERITIES), "unrated")


def render_report(verdict: Verdict) -> str:
    environment = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=format_size, short=short, counted=count)
    style, script = ((_FOLDER / name).read_text(encoding="utf-8") for name in ("style.css", "search.js"))
    inventory, assessment = verdict.inventory, verdict.assessment
    return environment.get_template("page.html").render(
        verdict=verdict,
        signers=[(each.signer, Chain.read(each.provenance.statement.predicate)) for each in verdict.signers],
        models=sorted(inventory.models if inventory else (), key=lambda m: (-RISKS.index(m.risk), bool(m.owner))),
        findings=sorted(
            assessment.findings if assessment else (),
            key=lambda finding: (not finding.malicious, _WORST_FIRST.index(finding.severity), finding.package),
        ),
        now=datetime.now(UTC),
        version=__version__,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; base-uri 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
    )


def _visible(value: object) -> object:
    """Control characters are spelled out, so that a name cannot reorder or hide the text around it."""
    return printable(value) if type(value) is str else value


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
