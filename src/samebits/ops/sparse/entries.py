"""The stored entries of a sparse tensor of any layout, and tensors made of entries."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.declare import require_safe
from samebits.ops.scatter.accumulate import add_slices
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu.indices import extremes
from samebits.primitives.dtypes import is_integral

aten = torch.ops.aten

_BLOCKED = (torch.sparse_bsr, torch.sparse_bsc)


class Entries(NamedTuple):
    """Column i of `indices` is where values[i] lies in a tensor of `shape`."""

    indices: Tensor
    values: Tensor
    shape: Sequence[int]

    def keys(self) -> Tensor:
        """Where each entry lies, counted in logical order through the sparse dimensions."""
        if math.prod(self.shape[: len(self.indices)]) >= 2**63:
            raise NotImplementedError("a sparse tensor with 2^63 or more positions")
        with bypass():
            keys = self.indices.new_zeros(len(self.values))
            for digits, size in zip(self.indices, self.shape, strict=False):
                keys = torch.add(digits, keys, alpha=size)
            return keys

    def tensor(self, *, coalesced: bool) -> Tensor:
        return aten._sparse_coo_tensor_unsafe(
            self.indices,
            self.values,
            self.shape,
            dtype=self.values.dtype,
            layout=torch.sparse_coo,
            device=self.values.device,
            is_coalesced=coalesced,
        )

    def positions(self) -> tuple[Tensor, Tensor]:
        """The distinct indices in increasing order, and which of them each entry has."""
        with bypass():
            distinct, position = self.keys().unique(return_inverse=True)
            indices = self.indices.new_empty(len(self.indices), len(distinct))
            return indices.index_copy_(1, position, self.indices), position

    def summed(self, **options: Any) -> "Entries":
        """One entry for each index. The options are those of `sums.scatter_total`."""
        indices, position = self.positions()
        zeros = self.values.new_zeros(()).expand(indices.shape[1], *self.values.shape[1:])
        if is_integral(self.values.dtype):
            return Entries(indices, zeros.index_add(0, position, self.values), self.shape)
        return Entries(indices, add_slices(zeros, 0, position, self.values, **options), self.shape)


def is_sparse(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout != torch.strided


def entries_of(x: Tensor) -> Entries:
    """PyTorch checks no index when it builds a sparse tensor, unless it is asked to."""
    with bypass():
        if not x.is_sparse:
            _require_compressed_form(x)
            x = x.to_sparse_coo()
        indices, values = aten._indices(x), aten._values(x)
        for digits, size in zip(indices if indices.numel() else (), x.shape, strict=False):
            lowest, highest = extremes(digits)
            require_safe(
                lowest >= 0 and highest < size,
                f"a sparse tensor of shape {list(x.shape)} has an index outside it",
            )
    return Entries(indices, values, x.shape)


def _require_compressed_form(x: Tensor) -> None:
    starts = (
        x.crow_indices() if x.layout in (torch.sparse_csr, torch.sparse_bsr) else x.ccol_indices()
    )
    spans = (starts[..., 0] == 0) & (starts[..., -1] == aten._nnz(x))
    require_safe(
        spans.all() and (starts.diff() >= 0).all(),
        "compressed indices must rise from 0 to the number of entries",
    )


def in_layout_of(model: Tensor, entries: Entries) -> Tensor:
    """A tensor of coalesced entries."""
    result = entries.tensor(coalesced=True)
    if model.is_sparse:
        return result
    if len(entries.indices) != 2:
        raise NotImplementedError("a batch of compressed matrices")
    block = model.values().shape[1:3] if model.layout in _BLOCKED else None
    return result.to_sparse(layout=model.layout, blocksize=block)


def with_values(pattern: Tensor, values: Tensor) -> Tensor:
    """A CSR tensor with the indices of another."""
    result = torch.empty_like(pattern, dtype=values.dtype)
    result.values().copy_(values.view(result.values().shape))
    return result


def matches(keys: Tensor, sorted_keys: Tensor) -> tuple[Tensor, Tensor]:
    """Which of the keys occur among the sorted ones, and where."""
    with bypass():
        first = torch.searchsorted(sorted_keys, keys)
        found = (torch.searchsorted(sorted_keys, keys, right=True) > first).nonzero()[:, 0]
        return found, first[found]
