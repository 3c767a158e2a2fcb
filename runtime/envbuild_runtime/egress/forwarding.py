"""Passes one HTTP request from the guest to a server, and the server's response back.

The request is parsed and then written afresh, so the server cannot read it differently from the proxy. That rules out
request smuggling. Bodies are streamed in both directions.
"""

import h11

from envbuild_runtime.egress import secrets, transport
from envbuild_runtime.egress.proxy_state import ProxyState
from envbuild_runtime.egress.rules import Destination, EgressDeniedError, EgressError
from envbuild_runtime.egress.secrets import Headers
from envbuild_runtime.egress.transport import HttpPeer

# The proxy writes `Host` itself and answers `Expect` itself. The other two are addressed to the proxy.
_NOT_FORWARDED = (b"host", b"expect", b"proxy-authorization", b"proxy-connection")


def next_guest_event(guest: HttpPeer) -> object:
    """Return the next h11 event from the guest, and deny anything that is not well-formed HTTP."""
    try:
        return guest.next_event()
    except h11.RemoteProtocolError:
        raise EgressDeniedError("the proxy carries only well-formed HTTP and TLS") from None


def outgoing_headers(
    request: h11.Request, destination: Destination, path: str, state: ProxyState, *, is_tls: bool
) -> tuple[Headers, dict[str, object]]:
    """Return the headers to send to the server, and the audit-log fields that name the credentials in them.

    Secrets replace their placeholders. An index's login is added if the request only reads packages and has no
    `Authorization` header of its own.
    """
    # A placeholder in place of a login counts as no header at all.
    placeholder = (b"authorization", secrets.LOGIN_PLACEHOLDER.encode())
    given = [(name, value) for name, value in request.headers.raw_items() if (name.lower(), value) != placeholder]
    names = {name.lower() for name, _ in given}
    if b"content-length" in names and b"transfer-encoding" in names:
        raise EgressDeniedError("a request cannot have both Content-Length and Transfer-Encoding")
    headers = [(name, value) for name, value in given if name.lower() not in _NOT_FORWARDED]

    log_fields: dict[str, object] = {}
    headers, used_secrets = secrets.replace_placeholders(headers, state.secrets_for(destination), is_tls=is_tls)
    if used_secrets:
        if request.method.upper() in (b"TRACE", b"TRACK"):  # A server answers these by echoing the request.
            raise EgressDeniedError("TRACE would send a secret back")
        log_fields["secrets"] = used_secrets
    for login in state.logins_for(destination, is_tls=is_tls):
        if b"authorization" not in names and login.covers(request.method, path):
            headers.append((b"Authorization", login.authorization.encode()))
            log_fields["login"] = login.alias
            break

    host = str(destination).removesuffix(":443" if is_tls else ":80")
    return [(b"Host", host.encode()), *headers], log_fields


def send_request(request: h11.Request, guest: HttpPeer, server: HttpPeer) -> None:
    """Send `request` to the server, followed by the body as it arrives from the guest. Trailers are dropped."""
    if guest.http.they_are_waiting_for_100_continue:
        guest.send(h11.InformationalResponse(status_code=100, reason=b"Continue", headers=[]))
    event: h11.Event = request
    while True:
        try:
            server.send(event)
        except OSError:
            # A server may refuse an upload and hang up before it has read it. Its response is still worth reading.
            return
        if isinstance(event, h11.EndOfMessage):
            return
        following = next_guest_event(guest)
        event = following if isinstance(following, h11.Data) else h11.EndOfMessage()


def pass_response(server: HttpPeer, guest: HttpPeer, destination: Destination) -> bool:
    """Stream the server's response to the guest, and return whether the two still speak HTTP.

    After `101 Switching Protocols`, as for a WebSocket, this relays bytes until the connection ends and returns False.
    """
    event = None
    while not isinstance(event, h11.EndOfMessage):
        try:
            event = server.next_event_for(guest)
        except (OSError, h11.RemoteProtocolError):
            event = None
        if isinstance(event, h11.Response | h11.InformationalResponse):
            # The copy leaves out the server's HTTP version, since h11 sends only HTTP/1.1.
            guest.send(type(event)(status_code=event.status_code, reason=event.reason, headers=event.headers))
            if event.status_code == 101:
                transport.relay(guest.socket, server.socket, guest.unparsed, server.unparsed)
                return False
        elif isinstance(event, h11.Data | h11.EndOfMessage):
            guest.send(event)
        else:
            raise EgressError(f"{destination} hung up, or did not answer in HTTP")
    return True
