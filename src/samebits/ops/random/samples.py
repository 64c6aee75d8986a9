"""Which generator a draw takes its words from: under `samebits.per_sample`, one for each row."""

import contextlib
import contextvars
import dataclasses
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch import Generator, Tensor

Source = Generator | tuple[Generator, ...]
"""One generator for a whole draw, or one for each index of its first dimension."""


@dataclasses.dataclass(eq=False)
class _Block:
    source: Source
    within: "_Block | None" = None
    """The block that a running Python generator held when this one was opened."""


_entered = contextvars.ContextVar[_Block | None]("samebits.per_sample", default=None)
_held: dict[FrameType, list[_Block]] = {}
"""A Python generator shares its caller's context, so its blocks belong to its frame instead."""


def _held_on_the_stack() -> _Block | None:
    frame = sys._getframe(1) if _held else None
    while frame and frame not in _held:
        frame = frame.f_back
    return _held[frame][-1] if frame else None


def _innermost() -> _Block | None:
    entered = _entered.get()
    held = _held_on_the_stack() if _held else None
    return entered if held is None or (entered and entered.within is held) else held


def current() -> Source:
    """What serves a draw without `generator=`."""
    block = _innermost()
    return block.source if block else torch.default_generator


def replace(source: Source) -> None:
    """Until the innermost block ends, if there is one."""
    held = _held_on_the_stack()
    if held and _innermost() is held:
        held.source = source
    else:  # other tasks may share the block that was entered
        _entered.set(_Block(source, held))


@contextlib.contextmanager
def drawing_from(source: Source) -> Iterator[None]:
    """In this thread or task."""
    before = _entered.get()
    try:
        _entered.set(_Block(source, _held_on_the_stack()))
        yield
    finally:
        _entered.set(before)


@contextlib.contextmanager
def held_by(frame: FrameType, source: Source) -> Iterator[None]:
    """Whenever the Python generator with this frame is running."""
    blocks = _held.setdefault(frame, [])
    try:
        blocks.append(_Block(source))
        yield
    finally:
        blocks.pop()
        if not blocks:
            del _held[frame]


def in_force() -> tuple[Generator, ...]:
    """The samples' generators, of which there are none outside `per_sample`."""
    source = current()
    return source if isinstance(source, tuple) else ()


def _seed(value: Any) -> int:
    number = value.tolist() if isinstance(value, (Tensor, np.ndarray)) else value
    if isinstance(number, bool) or not isinstance(number, SupportsIndex):
        raise TypeError(f"per_sample expects an integer for each seed, but got {value!r}")
    seed = operator.index(number)
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"per_sample expects seeds from -2**63 to 2**64 - 1, but got {seed}")
    return seed


def checked(seeds: Iterable[int] | Tensor) -> list[int]:
    values = seeds.tolist() if hasattr(seeds, "tolist") else seeds
    is_misread = isinstance(values, (str, bytes, set, frozenset, Mapping))  # if it is iterated
    if is_misread or not isinstance(values, Iterable):
        raise TypeError(f"per_sample expects a sequence of seeds, one for each row, not {seeds!r}")
    integers = [_seed(value) for value in values]
    if not integers:
        raise ValueError("per_sample expects at least one seed")
    return integers


def _mismatch(count: int, draw: str) -> RuntimeError:
    return RuntimeError(
        f"samebits.per_sample was given {count} seed{'s' * (count != 1)}, but {draw}. Inside it, "
        "the first dimension of a draw has one row for each seed. Make any other draw outside "
        "the block, or give it a generator= of its own."
    )


def source_of(shape: Sequence[int], generator: Generator | None = None) -> Source:
    """What serves a draw of this shape."""
    source = current() if generator is None else generator
    if isinstance(source, tuple) and (not shape or shape[0] != len(source)):
        raise _mismatch(len(source), f"a draw has shape {list(shape)}")
    return source


def source_without_rows(name: str, generator: Generator | None = None) -> Generator:
    """What serves a draw that cannot be split by sample."""
    source = current() if generator is None else generator
    if isinstance(source, tuple):
        raise _mismatch(len(source), f"{name} has no dimension for samples")
    return source


def parts(source: Source, *tensors: Tensor) -> list[tuple[Generator, Sequence[Tensor]]]:
    """Each generator, with its part of the tensors: all of them, or a batch of one."""
    if not isinstance(source, tuple):
        return [(source, tensors)]
    return [(own, [x[i : i + 1] for x in tensors]) for i, own in enumerate(source)]
