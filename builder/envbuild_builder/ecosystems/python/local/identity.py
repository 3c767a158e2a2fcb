"""What `project = true` adds to the inputs of the lock's section."""

from envbuild_builder.ecosystems.python.local.managers import manager_need
from envbuild_builder.ecosystems.python.local.packages import local_packages, may_name_folders
from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.readers.source import is_lock, read_wanted
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_builder.spec.model import Spec


def project_identity(spec: Spec, options: PythonOptions, wanted: Wanted) -> list[object]:
    """Return JSON that changes when a local package needs something else to build, or the manager must be another.

    `wanted` has been read from everything but another tool's lock, which is parsed here only if it may name folders.
    """
    if options.source and is_lock(options.source) and may_name_folders(options.source):
        wanted.folders |= read_wanted(spec.path, wanted.release, options).folders
    manager = manager_need(options, wanted)
    return [[package.identity for package in local_packages(spec.path, options, wanted)], manager and manager.identity]
