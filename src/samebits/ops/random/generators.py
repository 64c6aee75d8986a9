"""Runs the kernels of `primitives.twister` on a `torch.Generator`, for tensors of any layout."""

import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from samebits.ops.define.declare import require
from samebits.ops.random import cuda_generators, samples
from samebits.ops.random.samples import Source

Kernel = Callable[..., int]

_lock = threading.RLock()
"""PyTorch's own lock covers reading a state and writing it, but not the draw in between."""


def _renew_lock() -> None:
    """The thread that held it is not in the child, whose generators are as before its draw."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def advance(generator: Generator, kernel: Kernel, *args: Any) -> None:
    """A kernel that fails or is interrupted leaves the generator as it was."""
    with _lock:
        if generator.device.type != "cpu":
            return cuda_generators.advance(generator, kernel, *args)
        state = generator.get_state()
        kernel(state, *args)
        generator.set_state(state)


def require_distinct(x: Tensor) -> None:
    require(
        x.is_contiguous() or all(s or n == 1 for n, s in zip(x.shape, x.stride(), strict=True)),
        "more than one element of the written-to tensor refers to a single memory location",
    )


def is_plain(x: Tensor) -> bool:
    """Whether a kernel can take the tensor as it is."""
    return x.is_cpu and x.is_contiguous() and x.data_ptr() % x.element_size() == 0


def plain(x: Tensor) -> Tensor:
    return x if is_plain(x) else torch.empty(x.shape, dtype=x.dtype, device="cpu").copy_(x)


def _in_memory_order(x: Tensor, first: int) -> Tensor:
    """With the dimensions from `first` on sorted by falling stride."""
    return x.permute([*range(first), *sorted(range(first, x.ndim), key=x.stride, reverse=True)])


def is_contiguous_alone(x: Tensor, source: Source) -> bool:
    """Whether x is contiguous, or for samples, whether each would be in a batch of its own."""
    if not isinstance(source, tuple):
        return x.is_contiguous()
    row = x[:1]
    if _in_memory_order(x, 0).is_contiguous():  # then only other samples lie in the gaps of a row
        row = torch.empty_like(row)
    return row.is_contiguous()


def fill(x: Tensor, source: Source, kernel: Kernel, *args: Any) -> Tensor:
    """Draws the elements in the order in which they lie in memory, as stock does. Returns x."""
    if not isinstance(source, tuple) and is_plain(x):
        advance(source, kernel, x, *args)
        return x
    require_distinct(x)
    target = _in_memory_order(x, int(isinstance(source, tuple)))
    drawn = target if is_plain(target) else torch.empty(target.shape, dtype=x.dtype, device="cpu")
    for generator, (part,) in samples.parts(source, drawn):
        advance(generator, kernel, part, *args)
    if drawn is not target:
        target.copy_(drawn, non_blocking=True)  # memory that is not pinned is read at once
    return x
