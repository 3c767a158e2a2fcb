"""One sandbox as MCP tools. The operator has fixed its image and rules, and no tool reaches them or the host."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from envbuild._sandbox.asynchronous import AsyncSandbox
from envbuild._sandbox.files import FileInfo
from envbuild._sandbox.sandbox import Sandbox
from envbuild_core import __version__, limits
from envbuild_core.errors import EnvbuildError
from envbuild_runtime.workspace.changes.patch import joined

_INSTRUCTIONS = """\
These tools act in one Debian microVM, as an unprivileged user. Relative paths start at /workspace. Files and \
background processes last until the session ends. The user reviews the changes in /workspace afterwards; nothing else \
leaves the machine. Hosts that can be reached, through the configured proxy: {egress}."""

_READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)


@dataclass
class Ran:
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
    """Serve on stdin and stdout until the client hangs up."""
    box = AsyncSandbox._around(sandbox)
    instructions = _INSTRUCTIONS.format(egress=sandbox._egress.describe())
    server = MCPServer("envbuild", instructions=instructions, version=__version__, log_level=None)

    async def saved() -> list[str]:
        """A client may kill this server moments after it hangs up, so a call returns only once its work is saved."""
        try:
            return [_valid(notice) for notice in await box.save()]
        except EnvbuildError as error:
            return [_valid(f"the workspace could not be saved: {error}")]

    @server.tool()
    async def run(command: str, timeout: float | None = None, cwd: str = ".", stdin: str = "") -> Ran:
        """Run a bash command in a new shell. Long output loses its middle: send it to a file to keep it all."""
        with _reported():
            seconds = max_seconds if timeout is None else min(timeout, max_seconds)
            result = await box.run(command, input=stdin, cwd=cwd, timeout=seconds, max_output=limits.MAX_MCP_TEXT_BYTES)
        return Ran(**asdict(result), denied=box.denials(), not_saved=await saved())

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    async def read_file(path: str, offset: int = 0) -> str:
        """Read a text file. A long one comes in parts, each of which ends with the `offset` of the next."""
        with _reported():
            data = await box.read_file(path, max_bytes=limits.MAX_MCP_FILE_BYTES)
        if b"\0" in data:
            raise ToolError(f"{path} is binary ({len(data):,} bytes); look into it with `run`")
        return _part(data.decode(errors="replace"), offset)

    @server.tool(structured_output=False)
    async def write_file(path: str, content: str) -> str:
        """Create or replace a text file, and any folders above it."""
        with _reported():
            await box.write_file(path, content)
        return "\n".join([f"wrote {path}", *await saved()])

    @server.tool(annotations=_READ_ONLY)
    async def list_files(path: str = ".") -> list[FileInfo]:
        """List one folder."""
        with _reported():
            return [FileInfo(_valid(each.name), each.kind, each.size) for each in await box.list_files(path)]

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    async def diff(offset: int = 0) -> str:
        """Show the changes to /workspace as a patch, in parts if it is long."""
        with _reported():
            changes = await box.changes()
            return _part(_valid(joined(changes.iter_patch(relative=True))), offset) or "no changes"

    server.run()


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except EnvbuildError as error:
        raise ToolError(str(error)) from None


def _part(text: str, offset: int) -> str:
    end = max(offset, 0) + limits.MAX_MCP_TEXT_BYTES
    return text[max(offset, 0) : end] + (f"\n[more follows at offset {end} of {len(text)}]" if end < len(text) else "")


def _valid(text: str) -> str:
    """`text` without the surrogates that stand for undecodable bytes, which JSON cannot carry."""
    return text.encode(errors="replace").decode()
