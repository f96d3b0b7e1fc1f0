"""Counts the memory system calls of running processes.

It traces them from this process because that is their ancestor: where Yama is on, an `strace`
started beside them would need root. Nothing here relies on the traced program's own counters.
"""

import ctypes
import os
import platform
import signal
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

_NAMES = {
    "x86_64": {9: "mmap", 11: "munmap", 25: "mremap", 285: "fallocate", 319: "memfd_create"},
    "aarch64": {222: "mmap", 215: "munmap", 216: "mremap", 47: "fallocate", 279: "memfd_create"},
}

# From linux/ptrace.h and linux/wait.h.
_SYSCALL, _SEIZE, _INTERRUPT, _GET_SYSCALL_INFO = 24, 0x4206, 0x4207, 0x420E
_O_TRACESYSGOOD, _O_TRACECLONE = 0x1, 0x8
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_INFO_ENTRY = 1
_WALL, _WNOTHREAD = 0x40000000, 0x20000000


class _SyscallInfo(ctypes.Structure):
    _fields_ = (("op", ctypes.c_uint8), ("_place", ctypes.c_uint64 * 2), ("nr", ctypes.c_uint64))


_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


@contextmanager
def count_syscalls(pids: Iterable[int]) -> Iterator[Counter[str]]:
    """Yields the counts by name, which are complete once the block ends."""
    names = _NAMES.get(platform.machine())
    if names is None:
        raise OSError(f"no table of system call numbers for {platform.machine()}")
    counts: Counter[str] = Counter()
    finished = threading.Event()
    # A tracer is one thread, and the kernel lets its tracees go when that thread ends.
    with ThreadPoolExecutor(1) as tracer:
        tracer.submit(_attach, pids).result()
        tracing = tracer.submit(_trace, names, counts, finished)
        try:
            yield counts
        finally:
            finished.set()
        tracing.result()


def _attach(pids: Iterable[int]) -> None:
    for pid in pids:
        for thread in map(int, os.listdir(f"/proc/{pid}/task")):
            try:
                _ptrace(_SEIZE, thread, 0, _O_TRACESYSGOOD | _O_TRACECLONE)
                _ptrace(_INTERRUPT, thread, 0, 0)
            except ProcessLookupError:
                continue
            except PermissionError as error:
                raise OSError(
                    "counting system calls needs ptrace, which this system refuses; "
                    "run as root, or set kernel.yama.ptrace_scope to 1"
                ) from error


def _trace(names: dict[int, str], counts: Counter[str], finished: threading.Event) -> None:
    info = _SyscallInfo()
    while not finished.is_set():
        thread, status = os.waitpid(-1, os.WNOHANG | _WALL | _WNOTHREAD)
        if not thread:
            finished.wait(20e-6)
        elif os.WIFSTOPPED(status):
            stop, is_event = os.WSTOPSIG(status), status >> 16
            with suppress(ProcessLookupError):
                if stop == _SYSCALL_STOP:
                    _ptrace(_GET_SYSCALL_INFO, thread, ctypes.sizeof(info), ctypes.addressof(info))
                    if info.op == _INFO_ENTRY and info.nr in names:
                        counts[names[info.nr]] += 1
                # A stop that is neither of ours is a signal, which the thread must still get.
                _ptrace(_SYSCALL, thread, 0, 0 if is_event or stop == _SYSCALL_STOP else stop)


def _ptrace(request: int, thread: int, address: int, data: int) -> None:
    if _libc.ptrace(request, thread, address, data) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
