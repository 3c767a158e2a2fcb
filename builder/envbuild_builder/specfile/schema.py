"""The JSON Schema of a spec, generated from the declarations of its keys.

`python -m envbuild_builder.specfile.schema` prints it, and docs/envbuild.schema.json is that output.
"""

import json
import sys

from envbuild_builder.spec.keys import table_schema
from envbuild_builder.specfile.loading import NAME, TOP_LEVEL_KEYS


def render_schema() -> str:
    """Return the text of the schema's file."""
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "envbuild spec",
        "description": "What goes into an image. spec.md is the reference.",
        "required": [NAME.name],
        **table_schema(TOP_LEVEL_KEYS),
    }
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    sys.stdout.write(render_schema())
