"""Which generator a draw takes its words from: under `samebits.per_sample`, one for each row."""

import contextlib
import contextvars
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Generator, Tensor

Source = Generator | tuple[Generator, ...]
"""One generator for a whole draw, or one for each index of its first dimension."""

default: contextvars.ContextVar[Source] = contextvars.ContextVar(
    "samebits.per_sample", default=torch.default_generator
)
"""What serves a draw without `generator=`, in this thread or task."""


@contextlib.contextmanager
def drawing_from(source: Source) -> Iterator[None]:
    before = default.get()
    try:
        default.set(source)
        yield
    finally:
        default.set(before)


def in_force() -> tuple[Generator, ...]:
    """The samples' generators, of which there are none outside `per_sample`."""
    source = default.get()
    return source if isinstance(source, tuple) else ()


def _seed(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"per_sample expects an integer for each seed, but got {value!r}")
    seed = operator.index(value)
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"per_sample expects seeds from -2**63 to 2**64 - 1, but got {seed}")
    return seed


def checked(seeds: Iterable[int] | Tensor) -> list[int]:
    values = seeds.tolist() if hasattr(seeds, "tolist") else seeds
    if not isinstance(values, Iterable) or isinstance(values, (str, set, frozenset)):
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
    source = default.get() if generator is None else generator
    if isinstance(source, tuple) and (not shape or shape[0] != len(source)):
        raise _mismatch(len(source), f"a draw has shape {list(shape)}")
    return source


def source_without_rows(name: str, generator: Generator | None = None) -> Generator:
    """What serves a draw that cannot be split by sample."""
    source = default.get() if generator is None else generator
    if isinstance(source, tuple):
        raise _mismatch(len(source), f"{name} has no dimension for samples")
    return source


def parts(source: Source, *tensors: Tensor) -> list[tuple[Generator, Sequence[Tensor]]]:
    """Each generator, with its part of the tensors: all of them, or a batch of one."""
    if not isinstance(source, tuple):
        return [(source, tensors)]
    return [(own, [x[i : i + 1] for x in tensors]) for i, own in enumerate(source)]
