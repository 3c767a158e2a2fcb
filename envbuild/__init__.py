"""Reproducible, signed microVM images that boot only after they are verified.

Each name is imported on first use, so a program pays only for the stages that it runs.
"""

import importlib
from typing import TYPE_CHECKING

from envbuild_core import __version__ as __version__

if TYPE_CHECKING:
    from envbuild._async import AsyncCommand as AsyncCommand
    from envbuild._async import AsyncSandbox as AsyncSandbox
    from envbuild._build import BuiltImage as BuiltImage
    from envbuild._build import build as build
    from envbuild._command import Command as Command
    from envbuild._command import Output as Output
    from envbuild._command import Result as Result
    from envbuild._drift import Drift as Drift
    from envbuild._files import FileInfo as FileInfo
    from envbuild._lock import LockResult as LockResult
    from envbuild._lock import lock as lock
    from envbuild._pool import Pool as Pool
    from envbuild._registry import PulledImage as PulledImage
    from envbuild._registry import PushedImage as PushedImage
    from envbuild._registry import pull as pull
    from envbuild._registry import push as push
    from envbuild._sandbox import Sandbox as Sandbox
    from envbuild._sign import SignedImage as SignedImage
    from envbuild._sign import resign as resign
    from envbuild._sign import sign as sign
    from envbuild._verify import verify as verify
    from envbuild_attest.admission.verdict import AdmissionRefused as AdmissionRefused
    from envbuild_attest.admission.verdict import Reason as Reason
    from envbuild_attest.admission.verdict import Verdict as Verdict
    from envbuild_core.errors import EnvbuildError as EnvbuildError
    from envbuild_core.errors import InputError as InputError
    from envbuild_runtime.workspace.changes.changeset import Changes as Changes
    from envbuild_runtime.workspace.changes.writeback import ConflictError as ConflictError

_EXPORTS = {
    "envbuild._async": ("AsyncCommand", "AsyncSandbox"),
    "envbuild._build": ("BuiltImage", "build"),
    "envbuild._command": ("Command", "Output", "Result"),
    "envbuild._drift": ("Drift",),
    "envbuild._files": ("FileInfo",),
    "envbuild._lock": ("LockResult", "lock"),
    "envbuild._pool": ("Pool",),
    "envbuild._registry": ("PulledImage", "PushedImage", "pull", "push"),
    "envbuild._sandbox": ("Sandbox",),
    "envbuild._sign": ("SignedImage", "resign", "sign"),
    "envbuild._verify": ("verify",),
    "envbuild_attest.admission.verdict": ("AdmissionRefused", "Reason", "Verdict"),
    "envbuild_core.errors": ("EnvbuildError", "InputError"),
    "envbuild_runtime.workspace.changes.changeset": ("Changes",),
    "envbuild_runtime.workspace.changes.writeback": ("ConflictError",),
}

if not TYPE_CHECKING:
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
