"""The same model from any number of processes.

Every rank of `group` makes each call. By default that is the default process group, and without
one, this process alone. If a call fails on one rank, it raises on all of them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:  # as in samebits.api, PyTorch is imported only when a function is called
    from torch import Tensor
    from torch.distributed import ProcessGroup
    from torch.nn import Module

__all__ = ["backward", "check", "load", "prepare", "save"]

_T = TypeVar("_T")


def backward(
    model: Module,
    loss: Callable[[_T], Tensor],
    micro_batches: Sequence[_T],
    *,
    share: Iterable[int] | None = None,
    group: ProcessGroup | None = None,
) -> Tensor:
    """Add the gradient of the mean of `loss(micro_batch)` to the `grad` of the model's parameters.

    The micro-batches' gradients are summed exactly, divided by their number and rounded once, so
    it does not matter which rank computes which, or in what order. Each micro-batch has its own
    random stream, and starts from the same buffers. Returns the mean loss, in float64.

    `micro_batches` is the whole global batch, of which a rank reads only the indices in its
    `share`: by default `range(rank, len(micro_batches), world_size)`.
    """
    from samebits.distributed import gradients, ranks

    return gradients.backward(model, loss, micro_batches, share, ranks.Ranks(group, model))


def prepare(trainer: _T) -> _T:
    """Make a transformers `Trainer` give one model at any world size. Changes it, and returns it.

    Runs must have the same per-device batch size, and the same product of the world size and
    `gradient_accumulation_steps`. A setting that cannot be honoured raises `UnsupportedOpError`.
    """
    from samebits.distributed.trainer import methods

    methods.prepare(trainer)
    return trainer


def check(obj: Any, *, group: ProcessGroup | None = None) -> str:
    """The fingerprint of `obj`, or a RuntimeError that names the ranks and tensors that differ."""
    from samebits.distributed import ranks, replicas

    return replicas.check(obj, ranks.Ranks(group, obj))


def save(
    state: Mapping[str, Any], path: str | os.PathLike[str], *, group: ProcessGroup | None = None
) -> None:
    """Write a checkpoint of `state` and of the default generator, after a `check` of both.

    Modules, optimisers, schedulers and generators among the values are stored by their state.
    Rank 0 writes the file, which replaces an earlier one only when it is complete.
    """
    from samebits.distributed import checkpoints, ranks

    checkpoints.save(state, path, ranks.Ranks(group, state))


def load(
    state: Mapping[str, Any], path: str | os.PathLike[str], *, group: ProcessGroup | None = None
) -> dict[str, Any]:
    """Restore the objects in `state` and the default generator, and return the other entries.

    Rank 0 reads the file, which any number of ranks may have written.
    """
    from samebits.distributed import checkpoints, ranks

    return checkpoints.load(state, path, ranks.Ranks(group, state))
