"""Sets a guest up so that its tools use the proxy and trust what the host trusts, with nothing configured."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild_core.parsing.hosts import HostPattern
from envbuild_core.text import printable
from envbuild_runtime.agent.proxy_port import PROXY_PORT
from envbuild_runtime.errors import GuestError

if TYPE_CHECKING:
    from envbuild_runtime.agent.machine import Machine

_PROXY = f"http://127.0.0.1:{PROXY_PORT}"
_HOME = "/home/sandbox"
_FOLDER = ".envbuild"
_LOCAL = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "sandbox")
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)
_INSTALL_SECONDS = 600


def proxy_variables(patterns: Iterable[HostPattern]) -> dict[str, str]:
    """The guest's own servers are reached directly, unless that name or address is allowed: then it is the host's."""
    allowed = {pattern.host for pattern in patterns if not pattern.subdomains}
    local = ",".join(name for name in _LOCAL if name not in allowed)
    env = {"http_proxy": _PROXY, "https_proxy": _PROXY, "no_proxy": local}
    return env | {name.upper(): value for name, value in env.items()}


def install(machine: "Machine", certificates: bytes, npmrc: str, local: str, *, has_java: bool) -> dict[str, str]:
    """Put the files in the guest's home, and give the variables that point to them. `local` is as in `no_proxy`."""
    import tarfile

    hook = (Path(__file__).with_name("scripts") / "node-proxy.cjs").read_bytes()
    files = {"ca.pem": certificates, "node-proxy.cjs": hook, "npmrc": npmrc.encode()}
    folder, java_options = f"{_HOME}/{_FOLDER}", _java_proxy_options(local)
    if has_java and certificates:
        from envbuild_runtime.egress.host_trust import java_trust_store

        files["ca.p12"] = java_trust_store(certificates)
        java_options.append(f"-Djavax.net.ssl.trustStore={folder}/ca.p12")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{_FOLDER}/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    process = machine.spawn(["/bin/tar", "-xmf", "-"], env={}, cwd=_HOME, timeout=_INSTALL_SECONDS)
    _, complaint = process.communicate(archive.getvalue(), limit=64 * 1024)
    if process.wait():
        raise GuestError(f"cannot set up the guest's network: {printable(complaint.decode(errors='replace')[:300])}")
    return {
        "JAVA_TOOL_OPTIONS": " ".join(java_options),
        "NODE_OPTIONS": f"--require={folder}/node-proxy.cjs",
        **dict.fromkeys(_CA_VARIABLES if certificates else (), f"{folder}/ca.pem"),
        **({"npm_config_globalconfig": f"{folder}/npmrc"} if npmrc else {}),
    }


def _java_proxy_options(local: str) -> list[str]:
    """Java reads no proxy variables, and Maven's own HTTP client reads Java's properties only when it is told to."""
    direct = "|".join(f"[{name}]" if ":" in name else name for name in local.split(","))
    options = [f"-Dhttp.nonProxyHosts={direct}", "-Daether.connector.http.useSystemProperties=true"]
    for scheme in ("http", "https"):
        options += [f"-D{scheme}.proxyHost=127.0.0.1", f"-D{scheme}.proxyPort={PROXY_PORT}"]
    return options
