"""One row of the benchmark, and the stock side of its comparison."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from samebits.dispatch import switch


def require_stock():
    """Kernels that stay after `disable()` would slow stock down, and flatter the ratio."""
    assert not switch.has_kernels(), f"other threads have kept our kernels: {threading.enumerate()}"


class Case(NamedTuple):
    name: str
    target: float | None  # the ratio not to exceed
    prepare: Callable  # makes the inputs, and returns the work to time
    reference: Callable | None = None  # the same, for work of our own to compare with, not stock's
