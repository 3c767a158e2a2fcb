"""`[npm]`: the packages in /node_modules, and npm itself."""

from envbuild_builder.ecosystems import Inputs, Request
from envbuild_builder.ecosystems.npm.project import read_project
from envbuild_builder.lock.file import Section
from envbuild_builder.spec.loading import Spec


def inputs(spec: Spec) -> Inputs | None:
    if not spec.npm:
        return None
    project = read_project(spec)
    value = {"node": spec.debian.release.node, "allow_scripts": spec.npm.allow_scripts, **project.identity()}
    return Inputs(value, project.files)


def resolve(request: Request) -> Section:
    from envbuild_builder.ecosystems.npm.pinning import pin

    return pin(request, read_project(request.spec))
