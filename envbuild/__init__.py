"""Reproducible, signed microVM images that boot only after they are verified.

Each name is imported on first use, so a program pays only for the stages that it runs.
"""

import importlib
from typing import TYPE_CHECKING

from envbuild_core import __version__ as __version__

if TYPE_CHECKING:
    from envbuild._images.build import BuiltImage as BuiltImage
    from envbuild._images.build import build as build
    from envbuild._images.lock import LockResult as LockResult
    from envbuild._images.lock import lock as lock
    from envbuild._images.registry import PulledImage as PulledImage
    from envbuild._images.registry import PushedImage as PushedImage
    from envbuild._images.registry import pull as pull
    from envbuild._images.registry import push as push
    from envbuild._images.sign import SignedImage as SignedImage
    from envbuild._images.sign import resign as resign
    from envbuild._images.sign import sign as sign
    from envbuild._images.verify import verify as verify
    from envbuild._sandbox.asynchronous import AsyncCommand as AsyncCommand
    from envbuild._sandbox.asynchronous import AsyncSandbox as AsyncSandbox
    from envbuild._sandbox.command import Command as Command
    from envbuild._sandbox.command import Output as Output
    from envbuild._sandbox.command import Result as Result
    from envbuild._sandbox.drift import Drift as Drift
    from envbuild._sandbox.files import FileInfo as FileInfo
    from envbuild._sandbox.pool import Pool as Pool
    from envbuild._sandbox.sandbox import Sandbox as Sandbox
    from envbuild_attest.admission.verdict import AdmissionRefused as AdmissionRefused
    from envbuild_attest.admission.verdict import Reason as Reason
    from envbuild_attest.admission.verdict import Verdict as Verdict
    from envbuild_core.errors import EnvbuildError as EnvbuildError
    from envbuild_core.errors import InputError as InputError
    from envbuild_runtime.workspace.changes.changeset import Changes as Changes
    from envbuild_runtime.workspace.changes.writeback import ConflictError as ConflictError

_EXPORTS = {
    "envbuild._sandbox.asynchronous": ("AsyncCommand", "AsyncSandbox"),
    "envbuild._images.build": ("BuiltImage", "build"),
    "envbuild._sandbox.command": ("Command", "Output", "Result"),
    "envbuild._sandbox.drift": ("Drift",),
    "envbuild._sandbox.files": ("FileInfo",),
    "envbuild._images.lock": ("LockResult", "lock"),
    "envbuild._sandbox.pool": ("Pool",),
    "envbuild._images.registry": ("PulledImage", "PushedImage", "pull", "push"),
    "envbuild._sandbox.sandbox": ("Sandbox",),
    "envbuild._images.sign": ("SignedImage", "resign", "sign"),
    "envbuild._images.verify": ("verify",),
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
