"""Keeps the contract in a thread whose floating-point mode another library has changed."""

import warnings
from collections.abc import Callable
from typing import Any

from samebits.primitives.cpu import modes

on_first_sight: list[Callable[[], None]] = []
"""Called once, in the default mode, and then forgotten."""


def warn() -> None:
    warnings.warn(
        "This thread's floating-point mode is not the default: something has changed its rounding "
        "direction, or made it flush subnormals. samebits runs its ops in the default mode, but "
        "Python's own arithmetic and torch.tensor() of Python floats may give other bits.",
        stacklevel=2,
    )


def call_in_default(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def call() -> Any:
        modes.share_with_workers()  # those that start from here on would inherit the changed one
        due, on_first_sight[:] = on_first_sight[:], []
        for callback in due:
            callback()
        return function(*args, **kwargs)

    return modes.call_in_default(call)
