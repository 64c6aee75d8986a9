"""Runs the script's process, and sees that it does not outlive the command."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_GRACE_SECONDS = 5
_PASSED_ON = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]


def start(
    command: list[str], environment: dict[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    if sys.platform == "linux":  # even if we are killed outright
        prctl = ctypes.CDLL(None).prctl
        options["preexec_fn"] = lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform == "win32" and command[0] == sys.executable:
        # A virtual environment's python.exe only starts the real one, which has to be our own
        # child to know that it is the script's process. multiprocessing goes round it likewise.
        command = [getattr(sys, "_base_executable", sys.executable), *command[1:]]
        if command[0] != sys.executable:
            environment = {**environment, "__PYVENV_LAUNCHER__": sys.executable}
    return subprocess.Popen(command, env=environment, **options)


@contextlib.contextmanager
def _handling(
    numbers: list[int], handler: Callable[[int, FrameType | None], Any]
) -> Iterator[None]:
    """A signal that we were told to ignore, as under nohup, stays ignored."""
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _has_the_keyboard() -> bool:
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except (OSError, AttributeError):
        return os.name == "nt"


def stand_in_for(process: subprocess.Popen[bytes]) -> int:
    """Waits for the process, and hands it our signals."""

    def pass_on(number: int, _: FrameType | None) -> None:
        if not (number == signal.SIGINT and _has_the_keyboard()):  # Ctrl-C reaches it anyway
            process.send_signal(number)

    with _handling(_PASSED_ON, pass_on):
        return process.wait()


@contextlib.contextmanager
def ending(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """On the way out, ends a process that leads its own session, and those that it started."""

    def send(number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number) if os.name == "posix" else process.terminate()

    try:
        with exiting_on_signals():
            yield
    finally:
        with _signals_deferred():  # an impatient second Ctrl-C must not leave them running
            send(signal.SIGTERM)  # first, so that a launcher can end the ranks outside its group
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            send(getattr(signal, "SIGKILL", signal.SIGTERM))
            process.wait()


def exiting_on_signals() -> contextlib.AbstractContextManager[None]:
    """Ctrl-C, a closed terminal and `kill` all raise SystemExit, so that clean-up runs."""
    return _handling(_PASSED_ON[:4], lambda number, _: sys.exit(128 + number))


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    caught: list[int] = []
    with _handling(_PASSED_ON[:4], lambda number, _: caught.append(number)):
        yield
    if caught:
        sys.exit(128 + caught[0])


def _children() -> set[int]:
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            status = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            if int(status[1]) == os.getpid():
                found.add(int(pid))
    return found


@contextlib.contextmanager
def ending_orphans() -> Iterator[None]:
    """On the way out, ends the descendants that have left their process group, as daemons do.

    Only Linux can make them our children once their parents are gone.
    """
    if sys.platform != "linux":
        yield
        return
    prctl, spared = ctypes.CDLL(None).prctl, _children()
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        with _signals_deferred():
            while orphans := _children() - spared:
                for pid in orphans:
                    try:
                        os.kill(pid, signal.SIGKILL)
                        os.waitpid(pid, 0)
                    except OSError:  # it has become another user's
                        spared.add(pid)
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def exit_as(status: int) -> NoReturn:
    """Ends as the script did: with its status, or by its signal."""
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def describe(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status}"
