"""Recognises the format of a VEX file, and reads its statements within the limits."""

from itertools import islice
from pathlib import Path

from envbuild_attest.policy.vex.nodes import JsonNode
from envbuild_attest.policy.vex.statements import VexStatement
from envbuild_core import limits
from envbuild_core.errors import InputError, MalformedError
from envbuild_core.parsing.documents import parse_object
from envbuild_core.text import decode_text

_FORMATS_HINT = "give an OpenVEX document, or a CycloneDX document in JSON"


def read_vex(data: bytes, file: Path) -> list[VexStatement]:
    """Return the statements in the bytes of a VEX file, or raise an `InputError` that names `file` and the entry."""
    if len(data) > limits.MAX_VEX_BYTES:
        raise InputError(f"{file} is over the limit of {limits.MAX_VEX_BYTES:,} bytes")
    try:
        document = JsonNode(parse_object(decode_text(data, file).encode(), str(file)), file)
    except MalformedError as error:
        raise InputError(error.message, hint=_FORMATS_HINT) from None

    if document["bomFormat"].value == "CycloneDX":
        from envbuild_attest.policy.vex.cyclonedx import read_cyclonedx as read
    elif str(document["@context"].value).startswith("https://openvex.dev/ns"):
        from envbuild_attest.policy.vex.openvex import read_openvex as read
    else:
        raise InputError(f"{file} has neither OpenVEX's `@context` nor CycloneDX's `bomFormat`", hint=_FORMATS_HINT)
    statements = list(islice(read(document), limits.MAX_VEX_STATEMENTS + 1))
    if len(statements) > limits.MAX_VEX_STATEMENTS:
        raise InputError(f"{file} is over the limit of {limits.MAX_VEX_STATEMENTS:,} statements")
    return statements
