"""`@maven`: the mirrors and repositories in Maven's `settings.xml`, and the central one unless a mirror replaces it."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from envbuild_core.errors import InputError
from envbuild_core.guest_layout import HOME, PROXY_PORT
from envbuild_core.home import Home
from envbuild_core.net.client_config import readable_files
from envbuild_core.net.endpoints import Endpoint, basic
from envbuild_core.net.indexes import public_download_url
from envbuild_core.parsing.hosts import HostPattern
from envbuild_core.text import read_bytes
from envbuild_runtime.egress.clients.setup import ClientSetup, PackageServer, program_root, remote_endpoint
from envbuild_runtime.egress.guest_setup import proxy_variables

_CENTRAL = "central"
_REPOSITORY_LISTS = {"repositories": "repository", "pluginRepositories": "pluginRepository"}
# An artifact's files are in the folder GROUP/NAME/VERSION, and their names start with NAME.
_READS = r"(?:[^/]+/)+(?:maven-metadata\.xml(?:\.\w+)?|([^/]+)/[^/]+/\1-[^/]+\.\w+)"


def configure(_home: Home) -> ClientSetup:
    """Return the setup for Maven."""
    settings, setup, guest = _MavenSettings(), ClientSetup(), Element("settings")
    mirrors = [each for each in settings.entries("mirrors/mirror") if each.findtext("blocked") != "true"]
    guest_mirrors = SubElement(guest, "mirrors")
    for mirror in mirrors:
        if copy := _open(mirror, settings, setup, ("id", "mirrorOf")):
            SubElement(guest_mirrors, "mirror").extend(copy)

    def is_mirrored(name: str) -> bool:
        return any(_mirrors(mirror.findtext("mirrorOf", ""), name) for mirror in mirrors)

    profile = SubElement(SubElement(guest, "profiles"), "profile")
    _add_texts(profile, id="envbuild")
    _add_texts(SubElement(guest, "activeProfiles"), activeProfile="envbuild")
    for plural, singular in _REPOSITORY_LISTS.items():
        listed = SubElement(profile, plural)
        for repository in settings.repositories(f"{plural}/{singular}"):
            name = repository.findtext("id", "")
            # A repository that has a mirror is never contacted, but the guest needs its entry, as for snapshots.
            if copy := _open(repository, settings, setup, ("id",), is_used=not is_mirrored(name)):
                SubElement(listed, singular).extend(copy + _update_policies(repository))
    is_redefined = all(profile.findall(f"{plural}/*[id='{_CENTRAL}']") for plural in _REPOSITORY_LISTS)
    if not is_mirrored(_CENTRAL) and not is_redefined:
        url = public_download_url("pkg:maven/example/example@1").partition("/example/")[0]
        setup.servers.append(PackageServer.below(Endpoint(url, proxy=settings.proxy_for(url)), _READS))

    _add_sandbox_proxy(guest, setup)
    ElementTree.indent(guest)
    setup.files[f"{HOME}/.m2/settings.xml"] = ElementTree.tostring(guest, encoding="unicode") + "\n"
    return setup


class _MavenSettings:
    """The user's `settings.xml` laid over that of their Maven installation, with `${env.NAME}` filled in."""

    def __init__(self) -> None:
        root = os.environ.get("MAVEN_HOME") or program_root("mvn")
        paths = [Path.home() / ".m2/settings.xml", *([Path(root, "conf/settings.xml")] if root else [])]
        self._files = {path: _parse(path) for path in readable_files(*paths)}

    def entries(self, path: str) -> list[Element]:
        """Return the elements at `path`. Of several with one `id`, the first counts, so the user's file wins."""
        by_id: dict[str, Element] = {}
        for root in self._files.values():
            for entry in root.iterfind(path):
                by_id.setdefault(entry.findtext("id", "default"), entry)
        return list(by_id.values())

    def repositories(self, path: str) -> Iterator[Element]:
        """Yield the repositories of the profiles that are always active, once for each `id`."""
        named = {each.text for root in self._files.values() for each in root.iterfind("activeProfiles/activeProfile")}
        profiles = self.entries("profiles/profile")
        active = [each for each in profiles if each.findtext("id") in named] or [
            each for each in profiles if each.findtext("activation/activeByDefault") == "true"
        ]
        yield from {each.findtext("id"): each for profile in active for each in profile.iterfind(path)}.values()

    def describe(self, entry: Element) -> str:
        """Return the file and the name of a mirror or repository, for an error."""
        path = next(path for path, root in self._files.items() if entry in root.iter(entry.tag))
        return f"{path}: the <url> of the {entry.tag} `{entry.findtext('id', '')}`"

    def server(self, name: str) -> Element | None:
        """Return the `<server>` that holds the login of a mirror or repository."""
        return next((each for each in self.entries("servers/server") if each.findtext("id") == name), None)

    def proxy_for(self, url: str) -> str | None:
        """Return the address of the first active `<proxy>` that does not exempt `url`."""
        host = urlsplit(url).hostname or ""
        for proxy in self.entries("proxies/proxy"):
            exempt = any(fnmatch(host, each.strip()) for each in proxy.findtext("nonProxyHosts", "").split("|"))
            if proxy.findtext("active") != "false" and proxy.findtext("host") and not exempt:
                user, password = (quote(proxy.findtext(key, ""), safe="") for key in ("username", "password"))
                login = f"{user}:{password}@" if user else ""
                return f"http://{login}{proxy.findtext('host')}:{proxy.findtext('port') or 8080}"
        return None


def _parse(path: Path) -> Element:
    """Read a `settings.xml`, with no namespace on its tags, and with its texts stripped and filled in."""
    try:
        root = ElementTree.fromstring(read_bytes(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}", hint="correct it, or move it away") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        text = (element.text or "").strip()
        element.text = re.sub(r"\$\{env\.(\w+)\}", lambda match: os.environ.get(match[1], match[0]), text)
    return root


def _open(
    entry: Element, settings: _MavenSettings, setup: ClientSetup, keys: tuple[str, ...], *, is_used: bool = True
) -> list[Element]:
    """Open a mirror or a repository, and return its address and `keys` for the guest, or nothing if it is left out."""
    name, url = entry.findtext("id", ""), entry.findtext("url", "")
    endpoint = None if "${" in url else remote_endpoint(url, settings.describe(entry))
    if endpoint is None:
        reason = "has a variable that is not set" if "${" in url else "is not HTTP or HTTPS"
        setup.notes.append(f"without `{name}`, whose address {reason}")
        return []
    if is_used:
        authorization = _login(settings.server(name), setup) or endpoint.authorization
        reached = replace(endpoint, authorization=authorization, proxy=settings.proxy_for(endpoint.url))
        setup.servers.append(PackageServer.below(reached, _READS))
    copy = Element(entry.tag)
    _add_texts(copy, **{key: entry.findtext(key, "") for key in keys}, url=endpoint.url)
    return list(copy)


def _login(server: Element | None, setup: ClientSetup) -> str | None:
    """Return the `Authorization` header that a `<server>` gives, and note a login that takes any other form."""
    if server is None:
        return None
    properties = server.iterfind("configuration/httpHeaders/property")
    headers = {each.findtext("name", "").lower(): each.findtext("value", "") for each in properties}
    user, password = server.findtext("username", ""), server.findtext("password", "")
    login = headers.pop("authorization", "")
    # Maven takes text in braces for an encrypted password, and a variable that is not set has braces too.
    if re.search(r"(?<!\\)\{.+\}", login or f"{user}:{password}"):
        reason = "is encrypted or has a variable that is not set"
    elif login or user or password:
        return login or basic(user, password)
    elif headers:
        reason = "is not in an Authorization header"
    else:
        return None
    setup.notes.append(f"without your login for `{server.findtext('id')}`, which {reason}")
    return None


def _mirrors(mirror_of: str, repository: str) -> bool:
    """Return whether a `<mirrorOf>` list covers a remote repository, whatever that repository's scheme."""
    patterns = {each.strip() for each in mirror_of.split(",")}
    return f"!{repository}" not in patterns and bool(patterns & {repository, "*", "external:*"})


def _update_policies(repository: Element) -> list[Element]:
    """Return a copy of the elements that say whether a repository has releases and snapshots."""
    copies = []
    for kind in ("releases", "snapshots"):
        copies.append(copy := Element(kind))
        for key in ("enabled", "updatePolicy", "checksumPolicy"):
            if text := repository.findtext(f"{kind}/{key}"):
                SubElement(copy, key).text = text
    return copies


def _add_sandbox_proxy(guest: Element, setup: ClientSetup) -> None:
    """Name the sandbox's proxy, since Java's own proxy settings never apply to a mirror on the host's loopback."""
    hosts = (HostPattern(urlsplit(server.endpoint.url).hostname or "") for server in setup.servers)
    direct = proxy_variables(hosts)["no_proxy"].replace(",", "|")
    proxies = SubElement(guest, "proxies")
    for scheme in ("http", "https"):
        values = {"protocol": scheme, "host": "127.0.0.1", "port": str(PROXY_PORT), "nonProxyHosts": direct}
        _add_texts(SubElement(proxies, "proxy"), id=f"envbuild-{scheme}", **values)


def _add_texts(parent: Element, **texts: str) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = text
