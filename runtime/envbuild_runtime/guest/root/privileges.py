"""Drops privileges: the seccomp filter for the whole guest, and the change of user for each command."""

import ctypes
import os
import struct

# From <linux/prctl.h>, <linux/seccomp.h> and <linux/capability.h>.
_SET_KEEPCAPS, _SET_SECCOMP, _SET_NO_NEW_PRIVS, _CAP_AMBIENT = 8, 22, 38, 47
_MODE_FILTER = _AMBIENT_RAISE = 2
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_READ_SEARCH = 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def confine(program: bytes) -> None:
    """Put the agent, and so all that it starts, under `no_new_privs` and the seccomp filter `program`."""
    instructions = ctypes.create_string_buffer(program)
    # This is a `struct sock_fprog`: the number of instructions, of 8 bytes each, and their address.
    header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(instructions)))
    _check(_libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _check(_libc.prctl(_SET_SECCOMP, _MODE_FILTER, ctypes.addressof(header), 0, 0))


def become(user: int, inspect: bool) -> None:
    """Change this process's user and group to the id `user`.

    With `inspect`, keep the capability to read any file, and make it ambient so that it survives `exec`.
    """
    if inspect:
        _check(_libc.prctl(_SET_KEEPCAPS, 1, 0, 0, 0))
    os.setgid(user)
    os.setuid(user)
    if inspect:
        # The effective, permitted and inheritable sets: first the low 32 bits of each, and then the high 32 bits.
        capabilities = struct.pack("6I", *[1 << _CAP_DAC_READ_SEARCH] * 3, 0, 0, 0)
        _check(_libc.capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0)), capabilities))
        _check(_libc.prctl(_CAP_AMBIENT, _AMBIENT_RAISE, _CAP_DAC_READ_SEARCH, 0, 0))


def _check(result: int) -> None:
    """Raise `OSError` if a call to libc failed."""
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
