"""What the SDK keeps for the whole process: its logger, and the thread that handles signals."""

import logging
import os
import socket
import threading

from memlane import _native

log = logging.getLogger("memlane")

_LONGEST_WARNING = 64 << 10
_sockets: tuple[socket.socket, socket.socket] | None = None
_lock = threading.Lock()


def forward_warnings() -> None:
    """Starts the thread that logs for the native threads, which must never wait for the GIL."""
    global _sockets  # noqa: PLW0603
    with _lock:
        if _sockets is None:
            _sockets = reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
            reader.settimeout(None)
            threading.Thread(target=_log, args=(reader,), name="memlane-log", daemon=True).start()
            _native.forward_logs(writer.fileno())


def _log(reader: socket.socket) -> None:
    while line := reader.recv(_LONGEST_WARNING):
        log.warning("%s", line.decode(errors="replace").strip())


def _after_fork() -> None:
    global _sockets, _lock
    _native.set_main_thread(threading.get_ident())
    _native.protect_inherited_arrays()
    if _sockets is not None:
        _native.forward_logs(None)
        for end in _sockets:
            end.close()
    _sockets, _lock = None, threading.Lock()


_native.set_main_thread(threading.main_thread().ident or 0)
os.register_at_fork(after_in_child=_after_fork)
