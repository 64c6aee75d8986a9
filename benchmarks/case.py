"""One row of the benchmark."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    name: str
    target: float | None  # the ratio not to exceed
    prepare: Callable  # makes the inputs, and returns the work to time
    reference: Callable | None = None  # the same, for work of our own to compare with, not stock's
