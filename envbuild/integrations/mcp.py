"""An MCP server whose tools act in one sandbox.

The operator chose the sandbox's image and rules before the server started. No tool can change them, or reach the host.
The tools' docstrings are what the agent reads about them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from envbuild import AsyncSandbox, EnvbuildError, FileInfo, Sandbox, __version__, limit

_INSTRUCTIONS = """\
These tools act in one Debian microVM, as an unprivileged user. Relative paths start at /workspace. Files and \
background processes last until the session ends. The user reviews the changes in /workspace afterwards; nothing else \
leaves the machine. Hosts that can be reached, through the configured proxy: {egress}."""

_MAX_TEXT = limit("MAX_MCP_TEXT_BYTES")
_MAX_FILE = limit("MAX_MCP_FILE_BYTES")
_READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)


@dataclass
class Ran:
    """The result of the `run` tool."""

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    denied: list[str]
    """Why connections were refused during the command."""
    not_saved: list[str]
    """What in /workspace will not reach the user."""


def serve(sandbox: Sandbox, max_seconds: float) -> None:
    """Serve the tools on stdin and stdout until the client hangs up. No command may run longer than `max_seconds`."""
    box = AsyncSandbox(sandbox)
    instructions = _INSTRUCTIONS.format(egress=sandbox.describe_egress())
    server = MCPServer("envbuild", instructions=instructions, version=__version__, log_level=None)

    async def save() -> list[str]:
        """Save the workspace, and return what could not be saved.

        A client may kill this server moments after it hangs up, so a tool returns only once its work is saved.
        """
        try:
            return [_without_surrogates(notice) for notice in await box.save()]
        except EnvbuildError as error:
            return [_without_surrogates(f"the workspace could not be saved: {error}")]

    @server.tool()
    async def run(command: str, timeout: float | None = None, cwd: str = ".", stdin: str = "") -> Ran:
        """Run a bash command in a new shell. Long output loses its middle: send it to a file to keep it all."""
        with _as_tool_error():
            seconds = max_seconds if timeout is None else min(timeout, max_seconds)
            result = await box.run(command, input=stdin, cwd=cwd, timeout=seconds, max_output=_MAX_TEXT)
        return Ran(**asdict(result), denied=box.denials(), not_saved=await save())

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    async def read_file(path: str, offset: int = 0) -> str:
        """Read a text file. A long one comes in parts, each of which ends with the `offset` of the next."""
        with _as_tool_error():
            data = await box.read_file(path, max_bytes=_MAX_FILE)
        if b"\0" in data:
            raise ToolError(f"{path} is binary ({len(data):,} bytes); look into it with `run`")
        return _page(data.decode(errors="replace"), offset)

    @server.tool(structured_output=False)
    async def write_file(path: str, content: str) -> str:
        """Create or replace a text file, and any folders above it."""
        with _as_tool_error():
            await box.write_file(path, content)
        return "\n".join([f"wrote {path}", *await save()])

    @server.tool(annotations=_READ_ONLY)
    async def list_files(path: str = ".") -> list[FileInfo]:
        """List one folder."""
        with _as_tool_error():
            return [
                FileInfo(_without_surrogates(each.name), each.kind, each.size) for each in await box.list_files(path)
            ]

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    async def diff(offset: int = 0) -> str:
        """Show the changes to /workspace as a patch, in parts if it is long."""
        with _as_tool_error():
            changes = await box.changes()
            return _page(_without_surrogates(changes.relative_patch), offset) or "no changes"

    server.run()


@contextmanager
def _as_tool_error() -> Iterator[None]:
    try:
        yield
    except EnvbuildError as error:
        raise ToolError(str(error)) from None


def _page(text: str, offset: int) -> str:
    """Return as much of `text` from `offset` as one answer may hold, and say where the rest starts."""
    start = max(offset, 0)
    end = start + _MAX_TEXT
    if end < len(text):
        return f"{text[start:end]}\n[more follows at offset {end} of {len(text)}]"
    return text[start:]


def _without_surrogates(text: str) -> str:
    """Return `text` without the surrogates that stand for undecodable bytes, which JSON cannot carry."""
    return text.encode(errors="replace").decode()
