"""Pickles and archives to scan. A dangerous callable gets only an inert argument, and nothing here is ever loaded."""

import io
import os
import pickle
import tarfile
import zipfile
from collections import OrderedDict

from envbuild_attest.scan.models.detect import detect


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def harmless(protocol=4):
    return pickle.dumps(OrderedDict(weights=[0.5, 1.5], name="tiny"), protocol)


def dangerous(protocol=4):
    return pickle.dumps(Calls(os.system, "true"), protocol)


def look(data):
    return detect(io.BytesIO(data), len(data))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def tarred(members, format=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()
