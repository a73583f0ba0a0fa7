"""Runs a program that cannot open AF_VSOCK sockets: `python without_vsock.py PROGRAM...`.

adbd gives a root shell to anyone, and also listens on vsock, which no network namespace confines.
"""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

_ARCHITECTURE, _SOCKET_CALL = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}[platform.machine()]
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH, _KILL = 0x7FFF0000, 0x00050000, 0x80000000
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER_MODE = 38, 22, 2
_MARK = errno.EOWNERDEAD  # no kernel would give this for a socket by itself

_FILTER = [
    (_LOAD, 0, 0, 4),  # the architecture
    (_JUMP_IF_EQUAL, 1, 0, _ARCHITECTURE),
    (_RETURN, 0, 0, _KILL),
    (_LOAD, 0, 0, 0),  # the call
    (_JUMP_IF_EQUAL, 0, 3, _SOCKET_CALL),
    (_LOAD, 0, 0, 16),  # its first argument
    (_JUMP_IF_EQUAL, 0, 1, socket.AF_VSOCK),
    (_RETURN, 0, 0, _FAIL_WITH | _MARK),
    (_RETURN, 0, 0, _ALLOW),
]


def main():
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in _FILTER))
    program = struct.pack("HP", len(_FILTER), ctypes.addressof(code))
    if prctl(_NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0)) or prctl(
        _SET_SECCOMP, word(_FILTER_MODE), program
    ):
        sys.exit("the filter could not be installed")
    try:
        socket.socket(socket.AF_VSOCK).close()
    except OSError as error:
        if error.errno == _MARK:
            os.execv(sys.argv[1], sys.argv[1:])
    sys.exit("the filter does not hold")


if __name__ == "__main__":
    main()
