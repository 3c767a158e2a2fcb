"""Builds small Python and npm packages in memory."""

import base64
import gzip
import hashlib
import json

from support.samples.pickles import tarred, zipped

# A build backend that needs nothing: it zips the package's one module.
BACKEND = """
import pathlib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    info = pathlib.Path("PKG-INFO").read_text()
    name, version = (line.split(": ")[1] for line in info.splitlines()[1:3])
    with zipfile.ZipFile(f"{folder}/{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.write(f"{name}.py")
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", info)
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")
"""


def metadata(name, version, requires=(), python=None):
    """Return the text of a METADATA or PKG-INFO file."""
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] if python else []
    return "".join(f"{line}\n" for line in [*lines, *(f"Requires-Dist: {each}" for each in requires)])


def wheel(name, version, requires=(), *, tag="py3-none-any", python=None, files=None, script=None):
    """Return a wheel's file name and bytes. With `script`, it has a command of that name that prints the version."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    members = {
        f"{module}.py": f"VERSION = {version!r}\ndef main():\n    print(VERSION)\n",
        f"{info}/METADATA": metadata(name, version, requires, python),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **({f"{info}/entry_points.txt": f"[console_scripts]\n{script} = {module}:main\n"} if script else {}),
        **(files or {}),
    }
    record = [f"{path},sha256={_record_hash(text.encode())},{len(text.encode())}\n" for path, text in members.items()]
    members[f"{info}/RECORD"] = "".join(record) + f"{info}/RECORD,,\n"
    return f"{module}-{version}-{tag}.whl", zipped(members)


def source_files(name, version, requires=()):
    """Return the files of a Python project that builds with no dependencies, as text by path."""
    return {
        f"{name}.py": f"VERSION = {version!r}\n",
        "PKG-INFO": metadata(name, version, requires),
        "backend.py": BACKEND,
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    }


def sdist(name, version, files):
    """Return the file name and the bytes of a source distribution that holds `files`."""
    return f"{name}-{version}.tar.gz", _tarball(f"{name}-{version}", files)


def npm_package(name, version, files=None, **manifest):
    """Return an npm package's package.json as a dictionary, and the bytes of its tarball."""
    manifest = {"name": name, "version": version, **manifest}
    index = f"module.exports = {json.dumps(f'{name}@{version}')};\n"
    return manifest, _tarball("package", {"package.json": json.dumps(manifest), "index.js": index, **(files or {})})


def _tarball(top, files):
    return gzip.compress(tarred({f"{top}/{path}": text.encode() for path, text in files.items()}), mtime=0)


def _record_hash(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
