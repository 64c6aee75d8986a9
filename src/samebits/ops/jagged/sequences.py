"""Applies a function of dense tensors to jagged ones, by steps that autograd follows.

A jagged tensor's values are its sequences, joined along the ragged dimension. If it has lengths
beside its offsets, there may be holes between them.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Jagged = Any  # PyTorch's NestedTensor, whose module takes a while to import


def is_jagged(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_nested and x.layout is torch.jagged


def ragged_dim(x: Jagged) -> int:
    return x._ragged_idx


def with_values(x: Jagged, values: Tensor) -> Jagged:
    """A jagged tensor of these values, which are divided as x's are."""
    from torch.nested._internal.nested_tensor import nested_view_from_values_offsets_lengths

    return nested_view_from_values_offsets_lengths(
        values, x.offsets(), x.lengths(), ragged_dim(x), x._maybe_min_seqlen, x._maybe_max_seqlen
    )


def _spans(x: Jagged) -> list[tuple[int, int]]:
    starts = x.offsets().tolist()
    if x.lengths() is None:
        return list(itertools.pairwise(starts))
    return [(start, start + n) for start, n in zip(starts, x.lengths().tolist(), strict=False)]


def _positions(x: Jagged) -> Tensor | None:
    """Where the sequences' elements lie among the values, unless they are all, in order."""
    spans, size = _spans(x), x.values().shape[ragged_dim(x) - 1]
    if [0, *(stop for _, stop in spans)] == [*(start for start, _ in spans), size]:
        return None
    positions = [i for span in spans for i in range(*span)]
    return torch.tensor(positions, dtype=torch.int64, device=x.device)


def _sequences(x: Jagged) -> tuple[Tensor, ...]:
    """One split, since the gradient of each of many slices would be as large as the whole."""
    values, dim, positions = x.values(), ragged_dim(x) - 1, _positions(x)
    packed = values if positions is None else values.index_select(dim, positions)
    return packed.split([stop - start for start, stop in _spans(x)], dim)


def in_turn(take: Callable[[Jagged], Any], tensors: Sequence[Jagged]) -> list[Any]:
    """Takes from the last first. Autograd then hands on the first one's gradient first, as a dense
    op does, which shows if one tensor is several of them.
    """
    return [take(x) for x in reversed(tensors)][::-1]


def each_sequence(function: Callable[..., Tensor], x: Jagged, *others: Jagged) -> Jagged:
    """`function` gets a batch of one sequence of each input, and keeps the length of x's."""
    dim, positions = ragged_dim(x), _positions(x)
    batches = zip(*in_turn(_sequences, (x, *others)), strict=True)
    values = torch.cat([function(*(s[None] for s in batch)) for batch in batches], dim).squeeze(0)
    if positions is None:
        return with_values(x, values)
    if len(positions.unique()) < len(positions):
        raise NotImplementedError("sequences that share elements cannot share results")
    shape = list(values.shape)
    shape[dim - 1] = x.values().shape[dim - 1]
    return with_values(x, values.new_zeros(shape).index_copy(dim - 1, positions, values))


def over_last(function: Callable[[Tensor], Tensor], x: Jagged, count: int) -> Jagged:
    """For a function of each slice that the last `count` dimensions span."""
    if ragged_dim(x) < x.ndim - count:
        return with_values(x, function(x.values()))
    return each_sequence(function, x)
