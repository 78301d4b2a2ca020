"""Runs a program whose every function begins with a trap, and notes each one that is reached. For layout.py.

Usage: tracer.py ORIGINAL TRAPPED LOG ARGUMENT…    It needs x86-64 Linux. The program keeps this process's id.
"""

import ctypes
import os
import signal
import sys
from pathlib import Path

POKEUSER, PEEKUSER, CONT, SEIZE = 6, 3, 7, 0x4206
FOLLOW_FORKS_THREADS_AND_EXECS = 0x1E
RIP = 16 * 8
ALL_THREADS = 0x40000000
PR_SET_PTRACER = 0x59616D61

libc = ctypes.CDLL(None)
libc.ptrace.argtypes, libc.ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def code_in(pid: int, file: str) -> tuple[range, int]:
    """The addresses where a process has a file's code, and their offset in the file."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, rights, offset, *rest = line.split()
        if "x" in rights and rest[-1] == file:
            return range(*(int(edge, 16) for edge in span.split("-"))), int(offset, 16)
    return range(0), 0


def write(pid: int, address: int, code: bytes) -> None:
    with open(f"/proc/{pid}/mem", "wb", buffering=0) as memory:
        os.pwrite(memory.fileno(), code, address)


def set_traps_again(pid: int, trapped: Path) -> None:
    addresses, offset = code_in(pid, str(trapped))
    write(pid, addresses.start, trapped.read_bytes()[offset : offset + len(addresses)])


def follow(original: bytes, trapped: str, log: int) -> None:
    while True:
        try:
            pid, status = os.waitpid(-1, ALL_THREADS)
        except ChildProcessError:
            return
        if not os.WIFSTOPPED(status):
            continue
        # The upper bits mark one of ptrace's own events, which is no signal for the program.
        passed_on = 0 if status >> 16 else os.WSTOPSIG(status)
        if passed_on == signal.SIGTRAP:
            address = libc.ptrace(PEEKUSER, pid, RIP, 0) - 1
            addresses, offset = code_in(pid, trapped)
            if address in addresses:
                offset += address - addresses.start
                write(pid, address, original[offset : offset + 1])
                libc.ptrace(POKEUSER, pid, RIP, address)
                os.write(log, b"%d\n" % offset)
                passed_on = 0
        libc.ptrace(CONT, pid, 0, passed_on)


def main() -> None:
    original, trapped, log, *arguments = sys.argv[1:]
    program, (attached, tell) = os.getpid(), os.pipe()
    libc.prctl(PR_SET_PTRACER, ctypes.c_long(-1))
    if os.fork() == 0:
        # A supervisor ends all its children, so this must not stay one.
        if os.fork():
            os._exit(0)
        os.closerange(0, 3)
        libc.ptrace(SEIZE, program, 0, FOLLOW_FORKS_THREADS_AND_EXECS)
        os.close(tell)
        follow(Path(original).read_bytes(), trapped, os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT))
        os._exit(0)
    os.close(tell)
    os.read(attached, 1)
    os.wait()
    os.execv(trapped, [trapped, *arguments])


if __name__ == "__main__":
    main()
