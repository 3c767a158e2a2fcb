"""Builds pickles and archives to scan. None is ever loaded, and even the dangerous ones would do nothing harmful."""

import io
import os
import pickle
import tarfile
import zipfile
from collections import OrderedDict

from envbuild_attest.scan.models.detect import detect


class Calls:
    """An object whose pickle would call `function(*arguments)` if it were loaded."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def harmless(protocol=4):
    """Return a pickle that imports only `collections.OrderedDict`."""
    return pickle.dumps(OrderedDict(weights=[0.5, 1.5], name="tiny"), protocol)


def dangerous(protocol=4):
    """Return a pickle that would call `os.system("true")`."""
    return pickle.dumps(Calls(os.system, "true"), protocol)


def look(data):
    """Return the scanner's `Sighting` for these bytes, or None."""
    return detect(io.BytesIO(data), len(data))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    """Return the bytes of a zip archive of `members`, which maps names to contents."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def tarred(members, format=tarfile.PAX_FORMAT):
    """Return the bytes of a tar archive of `members`, which maps names to bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()
