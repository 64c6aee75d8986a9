"""Ends the OpenMP threads of the calling thread. The next parallel region starts new ones.

GNU's runtime needs that twice: its threads keep the floating-point mode that they started in, and
a forked child waits for ever for those of its parent.
"""

import ctypes
import os
import sys

import torch  # noqa: F401  # loads the runtime

_SOFT_PAUSE = 1
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in proc_pid_stat(5)


def may_have_lost_threads() -> bool:
    try:
        with open("/proc/self/stat", "rb") as file:
            flags = int(file.read().rpartition(b")")[2].split()[6])
    except OSError:
        return True
    return flags == 0 or bool(flags & _FORKED_WITHOUT_EXEC)  # some sandboxes report no flags


def end() -> None:
    """Does nothing in a forked process, where it might wait for threads that are gone."""
    if sys.platform == "linux" and not may_have_lost_threads():
        pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
        if pause:
            pause(_SOFT_PAUSE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=end)
