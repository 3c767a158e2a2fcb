"""`envbuild build`: build the image of each locked spec."""

import shlex
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json, SpecPath


def command(
    spec: SpecPath = None,
    check: Annotated[
        bool, typer.Option("--check", help="Build a second time from the downloads, and name any files that differ.")
    ] = False,
    expect: Annotated[
        str | None, typer.Option("--expect", metavar="DIGEST", help="Fail unless the image has this digest.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Build the image of a locked spec with Nix, and print its digest.

    Only the parts that changed are rebuilt. The image cannot boot until it is signed.

    ```
    envbuild build
    envbuild build envs/base.toml --check
    ```
    """
    paths = envbuild.find_specs(spec)
    if expect is not None and len(paths) > 1:
        raise envbuild.InputError(
            f"--expect is for one spec, and there are {len(paths)}", hint=f"name one, such as {paths[0]}"
        )
    images = []
    for path in paths:
        image = envbuild.build(path, check=check, expect=expect)
        images.append({"name": image.name, "digest": image.digest, "spec": str(path), "from_cache": image.from_cache})
        if not as_json:
            output.line(image.digest if len(paths) == 1 else f"{image.digest}  {image.name}")
    if as_json:
        output.document({"images": images})
    output.next_step(f"envbuild sign {shlex.quote(str(spec))}" if spec else "envbuild sign")
