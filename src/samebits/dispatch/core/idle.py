"""Finds a moment at which no thread is inside PyTorch's dispatcher, which has no lock."""

import itertools
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import TypeVar

T = TypeVar("T")

# Where threads sleep, as modules or functions. None of this code calls PyTorch directly.
_WAITING = frozenset(
    """concurrent.futures.thread:_worker execnet.gateway_base:read ipykernel.heartbeat
    ipykernel.iostream ipykernel.parentpoller multiprocessing.connection:_recv selectors socket ssl
    threading:_wait_for_tstate_lock threading:join threading:wait""".split()  # noqa: SIM905
)
_SWITCHING = frozenset(
    f"samebits.dispatch.{name}" for name in ("core.idle", "overrides.registration", "switch")
)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_waiting(frame: FrameType) -> bool:
    module = _module_of(frame)
    return module in _WAITING or f"{module}:{frame.f_code.co_name}" in _WAITING


def _is_in_kernel(frame: FrameType | None) -> bool:
    while frame:
        module = _module_of(frame)
        if module.startswith("samebits.dispatch.") and module not in _SWITCHING:
            return True
        frame = frame.f_back
    return False


def apply_if_idle(builtin: Callable[[T], object], items: Iterable[T]) -> bool:
    """Applies a function that keeps the GIL to all of the items, if every other thread waits.

    Otherwise it does nothing, and returns False.
    """
    frames = sys._current_frames()
    try:
        if any(map(_is_in_kernel, frames.values())):
            return False
        if sum(map(_is_waiting, frames.values())) < len(frames) - 1:
            return False
        # A thread may have woken or started since. Python switches threads only between bytecodes,
        # so one chain of iterators compares the frames once more and does all of the work.
        is_unchanged = map(frames.__eq__, iter(sys._current_frames, None))
        return bool(list(map(list, itertools.compress([map(builtin, items)], is_unchanged))))
    finally:
        frames.clear()  # it holds this frame
