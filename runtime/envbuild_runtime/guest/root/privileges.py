"""What a command gives up before it starts."""

import ctypes
import os
import struct

_SET_KEEPCAPS, _SET_SECCOMP, _SET_NO_NEW_PRIVS, _CAP_AMBIENT = 8, 22, 38, 47
_MODE_FILTER = _AMBIENT_RAISE = 2
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_READ_SEARCH = 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def confine(program: bytes) -> None:
    """Put the agent, and so all that it starts, under `no_new_privs` and the seccomp filter `program`."""
    instructions = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(instructions)))
    _check(_libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _check(_libc.prctl(_SET_SECCOMP, _MODE_FILTER, ctypes.addressof(header), 0, 0))


def become(user: int, inspect: bool) -> None:
    """Change to the user and the group `user`. With `inspect`, keep the one right to read any file."""
    if inspect:
        _check(_libc.prctl(_SET_KEEPCAPS, 1, 0, 0, 0))
    os.setgid(user)
    os.setuid(user)
    if inspect:
        rights = struct.pack("6I", *[1 << _CAP_DAC_READ_SEARCH] * 3, 0, 0, 0)
        _check(_libc.capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0)), rights))
        _check(_libc.prctl(_CAP_AMBIENT, _AMBIENT_RAISE, _CAP_DAC_READ_SEARCH, 0, 0))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
