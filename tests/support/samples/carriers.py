"""Builds small files that carry packages inside them: programs, jars and wheels' own SBOMs. None can be run."""

import json
import struct
import zlib

from support.samples.pickles import zipped

DATA_ADDRESS = 0x400000
MODULES = (
    "path\texample.org/tool/cmd/tool\n"
    "mod\texample.org/tool\tv1.4.0\th1:x=\n"
    "dep\tgithub.com/BurntSushi/toml\tv1.3.2\th1:y=\n"
    "build\tCGO_ENABLED=0\n"
)


def elf(name, content, *, wide=True, order="<", stripped=False):
    """Return an ELF file with `content` in a writable section. A `stripped` one has no table of sections."""
    word = "Q" if wide else "I"
    names, start = b"\0.shstrtab\0" + name + b"\0", 128
    sections = [(0, 0, 0, 0, 0, 0), (1, 3, 0, 0, start + len(content), len(names))]
    sections.append((11, 1, 3, DATA_ADDRESS, start, len(content)))
    table = b"".join(struct.pack(f"{order}II4{word}II2{word}", *row, 0, 0, 0, 0) for row in sections)
    place = (start, DATA_ADDRESS, DATA_ADDRESS, len(content), len(content))
    segment = struct.pack(f"{order}II6Q", 1, 6, *place, 0) if wide else struct.pack(f"{order}8I", 1, *place, 6, 0)
    header = b"\x7fELF" + bytes([2 if wide else 1, 1 if order == "<" else 2, 1]) + bytes(9)
    table_at, count = (0, 0) if stripped else (start + len(content) + len(names), 3)
    fields = (2, 62, 1, 0, 64, table_at, 0, 64, len(segment), 1, len(table) // 3, count, 0 if stripped else 1)
    header += struct.pack(f"{order}HHI3{word}I6H", *fields)
    return (header.ljust(64, b"\0") + segment).ljust(start, b"\0") + content + names + table


def pe(name, content):
    """Return a Windows program with `content` in a section."""
    header = b"MZ".ljust(60, b"\0") + struct.pack("<I4s2xH12xH2xH22xQ", 64, b"PE\0\0", 1, 32, 0x20B, DATA_ADDRESS)
    return (header + struct.pack("<8s4xIII16x", name, 0, len(content), 256)).ljust(256, b"\0") + content


def mach_o(name, content):
    """Return a macOS program with `content` in a section."""
    segment = struct.pack("<II64x16s16xQQI28x", 0x19, 152, name, DATA_ADDRESS, len(content), 256)
    return (struct.pack("<I12xII8x", 0xFEEDFACF, 1, len(segment)) + segment).ljust(256, b"\0") + content


def go_information(modules=MODULES, version="go1.24.2"):
    """Return build information as Go 1.18 and later write it."""
    strings = (version.encode(), _marked(modules))
    return b"\xff Go buildinf:\x08\x02" + bytes(16) + b"".join(_varint(len(text)) + text for text in strings)


def old_go_information(*, wide=True, order="<"):
    """Return build information as Go 1.13 to 1.17 wrote it, for a section that is loaded at `DATA_ADDRESS`."""
    version, modules = b"go1.16.15", _marked(MODULES)

    def pair(first, second):
        return struct.pack(f"{order}2{'Q' if wide else 'I'}", DATA_ADDRESS + first, second).ljust(16, b"\0")

    header = b"\xff Go buildinf:" + bytes([8 if wide else 4, order == ">"]) + pair(32, DATA_ADDRESS + 48)
    return header + pair(64, len(version)) + pair(64 + len(version), len(modules)) + version + modules


def go_program(modules=MODULES, version="go1.24.2"):
    """Return a Linux program with these lines of build information."""
    return elf(b".go.buildinfo", go_information(modules, version))


def auditable(*crates):
    """Return cargo-auditable's data for crates, each given as a name, a version and optionally a kind."""
    packages = [dict(zip(("name", "version", "kind"), crate, strict=False)) for crate in crates]
    return zlib.compress(json.dumps({"packages": packages}).encode())


def jar(*artifacts, manifest="Manifest-Version: 1.0\r\n", members=None):
    """Return a jar with Maven's record of each `group:artifact:version`."""
    files = {"META-INF/MANIFEST.MF": manifest}
    for group, name, version in (artifact.split(":") for artifact in artifacts):
        text = f"#Created by Maven\r\nartifactId={name}\r\ngroupId={group}\r\nversion={version}\r\n"
        files[f"META-INF/maven/{group}/{name}/pom.properties"] = text
    return zipped(files | (members or {}))


def cyclonedx(*components, **fields):
    """Return the text of a CycloneDX document. A component that is given as a string is a library with that purl."""
    listed = [{"type": "library", "purl": each} if isinstance(each, str) else each for each in components]
    return json.dumps({"bomFormat": "CycloneDX", "specVersion": "1.5", "components": listed, **fields})


def _marked(modules):
    return b"<" * 16 + modules.encode() + b">" * 16 if modules else b""


def _varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
