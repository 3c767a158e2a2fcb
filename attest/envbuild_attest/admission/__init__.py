"""The decision whether an image may boot. `decision.py` holds all five steps."""

from envbuild_attest.admission.candidate import AskedName, Candidate
from envbuild_attest.admission.decision import Admitted, admit, examine
from envbuild_attest.admission.verdict import AdmissionRefused, Verdict

__all__ = ["AdmissionRefused", "Admitted", "AskedName", "Candidate", "Verdict", "admit", "examine"]
