"""A verdict as one self-contained HTML page, for an auditor."""

from envbuild_attest.report.page import render_report

__all__ = ["render_report"]
