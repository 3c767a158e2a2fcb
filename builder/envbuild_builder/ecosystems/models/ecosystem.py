"""`[[models]]`: Hugging Face repositories, each pinned to a commit, with a SHA-256 for every file."""

from dataclasses import asdict

from envbuild_builder.ecosystems import Inputs, Request
from envbuild_builder.lock.file import Section
from envbuild_builder.spec.loading import Spec


def inputs(spec: Spec) -> Inputs | None:
    return Inputs([asdict(model) for model in spec.models]) if spec.models else None


def resolve(request: Request) -> Section:
    from envbuild_builder.ecosystems.models.hub import pin

    return pin(request)
