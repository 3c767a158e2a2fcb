"""Carries the connections that are made to the guest's proxy port to a handler on the host."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_runtime.agent.channel import Channel
from envbuild_runtime.agent.proxy_slots import Slot, Slots
from envbuild_runtime.agent.streams import Reader, Writer
from envbuild_runtime.guest.root import wire

PROXY_PORT = 3128

Handler = Callable[[socket.socket], None]


def serve(channel: Channel, handler: Handler) -> None:
    channel.call("listen", port=PROXY_PORT).result()
    threading.Thread(target=_accept, args=(channel, handler), daemon=True).start()


def _accept(channel: Channel, handler: Handler) -> None:
    """The host asks for each connection in turn, so the guest cannot open more than it has room for, and one more."""
    slots, window = Slots(), limits.CONNECTION_WINDOW_BYTES

    def carry(to_guest: Writer, from_guest: Reader, slot: Slot) -> None:
        try:
            _carry(to_guest, from_guest, handler, slot)
        finally:
            slots.give_back(slot)

    with suppress(EnvbuildError):
        while True:
            streams = Writer(channel, window), Reader(channel, window)
            channel.call("accept", port=PROXY_PORT, streams=[each.number for each in streams], window=window).wait()
            threading.Thread(target=carry, args=(*streams, slots.take()), daemon=True).start()


def _carry(to_guest: Writer, from_guest: Reader, handler: Handler, slot: Slot) -> None:
    """Run the handler, and return once both it and the guest are done with the connection."""

    def hang_up() -> None:
        with suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)

    def upstream() -> None:
        try:
            while data := from_guest.read1():
                slot.asked()
                with suppress(OSError):  # a client may have to finish sending before it reads a refusal
                    ours.sendall(data, socket.MSG_NOSIGNAL)
            ours.shutdown(socket.SHUT_WR)
        except EnvbuildError:
            ours.shutdown(socket.SHUT_RDWR)

    def downstream() -> None:
        try:
            while data := ours.recv(wire.MAX_DATA_BYTES):
                slot.answering()
                to_guest.write(data)
                slot.answered()
        except (OSError, EnvbuildError):
            ours.shutdown(socket.SHUT_RDWR)
        to_guest.close()

    with suppress(OSError), to_guest, from_guest:
        ours, theirs = socket.socketpair()
        slot.hang_up = hang_up
        up, down = (threading.Thread(target=pump, daemon=True) for pump in (upstream, downstream))
        with ours:
            try:
                with theirs:
                    up.start()
                    down.start()
                    handler(theirs)
            finally:
                down.join()
                to_guest.wait_for_end()  # a socket that closes with input unread is reset, and loses its output
                ours.shutdown(socket.SHUT_RDWR)
                from_guest.close()
                up.join()
                from_guest.wait_for_end()
