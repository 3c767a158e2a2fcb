"""Admission's verdict as one self-contained HTML page for an auditor, which `envbuild verify --html` writes.

Start with `page.py`, which fills in the template `page.html` and inlines `style.css` and `search.js`. `provenance.py`
picks out what the page shows of each signer's provenance.
"""

from envbuild_attest.report.page import render_report

__all__ = ["render_report"]
