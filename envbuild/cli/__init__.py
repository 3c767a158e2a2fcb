"""The command line. Each command is the function `command`, or the Typer group `app`, in the module of its name.

A module is imported only when its command runs, so that starting a sandbox pays for nothing else.
"""

import gc as collector  # `gc` in this package is the command
import importlib
import os
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from envbuild.cli import output
from envbuild_core import __version__
from envbuild_core.errors import EnvbuildError

PANELS = {
    "Make an image": ("init", "lock", "build", "sign", "resign", "keygen"),
    "Run it": ("run", "changes", "apply", "mcp"),
    "Check it": ("verify", "sbom", "scan", "diff", "log"),
    "Ship it": ("export", "push", "pull"),
    "Look after this host": ("images", "advisories", "trust", "gc", "doctor"),
}
COMMANDS = {name: panel for panel, names in PANELS.items() for name in names}


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            self.commands = dict.fromkeys(COMMANDS, self)  # Typer suggests a near name from these keys
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name}")
        holder = typer.Typer(add_completion=False, rich_markup_mode="markdown")
        if hasattr(module, "app"):
            holder.add_typer(module.app, name=cmd_name, no_args_is_help=True, rich_help_panel=COMMANDS[cmd_name])
        else:
            options = getattr(module, "OPTIONS", {})
            holder.command(cmd_name, rich_help_panel=COMMANDS[cmd_name], **options)(module.command)
        return typer.main.get_group(holder).commands[cmd_name]

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Typer would exit with 1, which means that the command failed
            _stop_quietly()


app = typer.Typer(
    cls=_LazyGroup,
    name="envbuild",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        output.line(f"envbuild {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build reproducible, signed microVM images, and boot them only after they are verified.

    ```
    envbuild init && envbuild lock && envbuild sign
    envbuild run --workspace . -- pytest
    ```
    """


def _stop_quietly() -> NoReturn:
    """End as a program does whose reader has gone."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(141)


def main() -> None:
    collector.set_threshold(100_000)  # importing and scanning make many objects and few cycles
    output.show_progress()
    try:
        try:
            app(prog_name="envbuild")
        finally:
            collector.freeze()  # or the interpreter would search every object once more on its way out
            sys.stdout.flush()
    except BrokenPipeError:
        _stop_quietly()
    except (EnvbuildError, OSError) as error:
        sys.exit(output.failure(error))
