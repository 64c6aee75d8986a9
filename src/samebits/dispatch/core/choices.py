"""Which of the open `stock()` and `enabled()` blocks applies to the code that is running.

A block belongs to its context, so other threads and asyncio's other tasks do not see it. A
generator shares its caller's context, so a block that it may hold across a `yield` belongs to its
frame instead, and applies while that frame is on the stack. Blocks may end in any order.
"""

import collections
import contextlib
import contextvars
import dataclasses
import functools
import inspect
import io
import itertools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = frozenset(("__enter__", "__aenter__", "enter_context", "enter_async_context"))
# Their generators are fixtures and hook wrappers, which like context managers yield to code that
# is meant to be inside.
_TEST_RUNNERS = ("_pytest.", "pluggy.", "pytest_asyncio.", "anyio.pytest_plugin")
_BACKWARD = "samebits.stock"


@dataclasses.dataclass(eq=False)
class Choice:
    use_stock: bool
    within: "Choice | None" = None
    """The generator's choice that applied when this one was made."""
    number: int = dataclasses.field(default_factory=itertools.count().__next__)


stock_blocks: dict[Choice, FrameType | None] = {}
"""The open blocks of all threads that choose stock, each with the generator that holds it."""
_other_blocks: dict[Choice, FrameType | None] = {}
_entered = contextvars.ContextVar[tuple[Choice, ...]]("samebits.choices", default=())


def _is_open(choice: Choice) -> bool:
    return choice in stock_blocks or choice in _other_blocks


def holding_generator(frame: FrameType | None) -> FrameType | None:
    """The frame whose `with` statement this is, however wrapped, if it is a generator's."""
    while frame:
        driver: FrameType | None = frame
        while driver and driver.f_code.co_flags & _YIELDS:
            driver = driver.f_back
        if driver and driver.f_code.co_name in _ENTERING:
            frame = driver.f_back
        elif driver and str(driver.f_globals.get("__name__")).startswith(_TEST_RUNNERS):
            return None
        else:
            return None if driver is frame else frame
    return None


def _choice_of_generators() -> Choice | None:
    """That of the innermost running generator that holds one."""
    blocks = stock_blocks | _other_blocks
    if not any(blocks.values()):
        return None
    holders = set(blocks.values())
    frame: FrameType | None = sys._getframe(1)
    while frame and frame not in holders:
        frame = frame.f_back
    held = (choice for choice, holder in blocks.items() if frame and holder is frame)
    return max(held, key=lambda choice: choice.number, default=None)


def wants_stock() -> bool:
    held = _choice_of_generators()
    for choice in reversed(_entered.get()):
        if _is_open(choice) and (held is None or choice.within is held):
            return choice.use_stock
    if held:
        return held.use_stock
    return torch._C._is_key_in_tls(_BACKWARD) and torch._C._get_obj_in_tls(_BACKWARD)


class Block(io.IOBase):
    """A context manager that chooses stock, or chooses samebits inside a block that chose stock.

    Ctrl-C can strike before the first line of an `__exit__` in Python, and would leave the thread
    on stock. That of `IOBase` is native, and so is the `close` that it calls.
    """

    def __init__(self, use_stock: bool, *, may_yield: bool = True) -> None:
        self._choice, self._may_yield = Choice(use_stock), may_yield

    def __enter__(self) -> Any:
        if _is_open(self._choice):
            raise RuntimeError("this block is open already: call samebits.stock() for each `with`")
        choice = self._choice = Choice(self._choice.use_stock, _choice_of_generators())
        blocks = stock_blocks if choice.use_stock else _other_blocks
        holder = holding_generator(sys._getframe(1)) if self._may_yield else None
        if holder is None:
            _entered.set((*filter(_is_open, _entered.get()), choice))
        # `__exit__` returns what `close` does, and a holder would swallow the exception.
        closing = map(blocks.pop, [choice], [None])
        exhaust = collections.deque[object](maxlen=0).extend
        self.close = functools.partial(exhaust, closing)  # type: ignore[method-assign]
        blocks[choice] = holder


@contextlib.contextmanager
def shared_with_autograd() -> Iterator[None]:
    """Autograd's threads have contexts of their own, but get PyTorch's thread-local state."""
    before = torch._C._is_key_in_tls(_BACKWARD) and torch._C._get_obj_in_tls(_BACKWARD)
    try:
        torch._C._stash_obj_in_tls(_BACKWARD, wants_stock())
        yield
    finally:
        torch._C._stash_obj_in_tls(_BACKWARD, before)
