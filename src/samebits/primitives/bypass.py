"""The way to PyTorch's own kernels from inside ours."""

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager

callers: weakref.WeakSet[object] = weakref.WeakSet()
"""The flags of the living threads that have come through our kernels."""
arrivals = 0
"""How many threads ever have."""


class _Thread(threading.local):
    """The flag is a lock of the thread's own, because a lock's `__exit__` is native. Ctrl-C can
    strike before the first line of one in Python, and would leave the thread on PyTorch's kernels.
    """

    def __init__(self) -> None:
        global arrivals
        self.flag = threading.RLock()
        callers.add(self.flag)
        arrivals += 1
        self.is_bypassed: Callable[[], bool] = self.flag._is_owned  # type: ignore[attr-defined]


thread = _Thread()


def bypass() -> AbstractContextManager[object]:
    """Inside it, this thread's ops go straight to PyTorch's kernels."""
    return thread.flag
