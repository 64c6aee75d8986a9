"""Tells whoever keeps the record each time that a program steps outside the contract."""

from collections.abc import Callable

observers: list[Callable[[str, str], None]] = []
"""Each gets the kind (stock, allow, warn, disable, or enable again) and the op, if there is one."""


def announce(kind: str, op: str = "") -> None:
    for observer in observers:
        observer(kind, op)
