"""The way to PyTorch's own kernels from inside ours."""

import threading


class _Thread(threading.local):
    bypass = False


thread = _Thread()


class bypass:
    """Inside it, this thread's ops go straight to PyTorch's kernels."""

    __slots__ = ("_before",)

    def __enter__(self) -> None:
        self._before, thread.bypass = thread.bypass, True

    def __exit__(self, *exception: object) -> None:
        thread.bypass = self._before
