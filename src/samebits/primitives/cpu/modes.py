"""The floating-point mode: rounding direction, flushing of subnormals, and traps.

Each thread has its own, and any library may change it. The native kernels set the default mode for
themselves, but Python's arithmetic, its parser and PyTorch's kernels take whichever they find.
"""

from collections.abc import Callable
from typing import TypeVar

from samebits.primitives import cpu

T = TypeVar("T")

_native = cpu.load("baseline")

is_default: Callable[[], bool] = _native.has_default_mode
share_with_workers: Callable[[], None] = _native.share_mode


def call_in_default(function: Callable[[], T]) -> T:
    """The caller has its own mode back afterwards."""
    return _native.call_in_default_mode(function)


def flushes_subnormals() -> bool:
    return float.fromhex("0x1p-1022") / 2 == 0
