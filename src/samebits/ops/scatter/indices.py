"""Turns each way of indexing into one: a vector of positions, and one slice of values for each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.axes import index_along, wrap_dim
from samebits.ops.define.declare import require, require_all
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu.indices import extremes

Indices = Sequence[Tensor | None]

INDEX_DTYPES = (torch.int64, torch.int32)
MASK_DTYPES = (torch.bool, torch.uint8)
FEW = 256  # so many indices are examined sooner in Python than by PyTorch's kernels


def in_range(index: Tensor, size: int, *, wrap: bool = False) -> Tensor:
    """Checked int64 indices. Negative ones count from the end if `wrap`."""
    if not index.numel():
        return index.long()
    require(index.dtype in INDEX_DTYPES, "expected int32 or int64 indices")
    if 0 in (strides := index.stride()) and index.numel() > FEW:
        sizes = [n if stride else 1 for n, stride in zip(index.shape, strides, strict=True)]
        if sizes != list(index.shape):  # an expanded index is as large as the result
            return in_range(index.as_strided(sizes, strides), size, wrap=wrap).expand(index.shape)
    with bypass():
        if index.is_cuda:
            index = index.long()
            require_all((index >= -size * wrap) & (index < size), "an index is out of bounds")
            return index % size if wrap else index
        low, high = extremes(index)
        if high >= size or low < -size * wrap:
            culprit = high if high >= size else low
            raise IndexError(f"index {culprit} is out of bounds for a dimension with size {size}")
        return index.long() % size if low < 0 else index.long()


def are_few_and_distinct(x: Tensor, indices: Indices) -> bool:
    """Whether these are short vectors that name different positions of x. False says nothing."""
    columns = []
    for index, size in zip(indices, x.shape, strict=False):
        if index is None:
            continue
        if index.ndim != 1 or index.dtype not in INDEX_DTYPES or not 0 < index.numel() <= FEW:
            return False
        if index.is_cuda:
            return False
        column = index.tolist()
        if min(column) < 0 or max(column) >= size:
            return False
        columns.append(column)
    longest = max(map(len, columns), default=1)
    return len(set(zip(*columns, strict=False))) == longest


def require_writable(out: Tensor | None, *inputs: Tensor | None) -> None:
    """Rejects the overlaps that PyTorch's indexing kernels reject."""
    if out is None or not out.numel():
        return
    memory = out.untyped_storage().data_ptr()
    is_dense = torch.ops.aten.is_non_overlapping_and_dense.default
    for x in inputs:
        if x is not None and x.numel() and x.untyped_storage().data_ptr() == memory:
            gap = x.data_ptr() - out.data_ptr()
            require(
                x is not out
                and not (is_dense(x) and is_dense(out) and -x.nbytes < gap < out.nbytes),
                "unsupported operation: some elements of the input tensor and the written-to "
                "tensor refer to a single memory location. Please clone() the tensor first.",
            )


class Writes(NamedTuple):
    """Slice i of `source` along `dim` goes to slice `positions[i]` of a view of the destination.

    Places count, in logical order, through `span` dimensions of `target` from `dim` on.
    """

    target: Tensor
    dim: int
    span: int
    positions: Tensor
    source: Tensor

    @property
    def sizes(self) -> Sequence[int]:
        return self.target.shape[self.dim : self.dim + self.span]

    def base(self) -> Tensor:
        """The target with one dimension for the positions, which may be a copy."""
        if self.span == 1:
            return self.target
        return self.target.flatten(self.dim, self.dim + self.span - 1)

    def subscripts(self, index: Tensor) -> list[Tensor | None]:
        """What picks these positions from the target in `aten.index`."""
        digits: list[Tensor | None] = []
        with bypass():
            for size in reversed(self.sizes[1:]):
                digits.append(index % size)
                index = index // size
        return [*[None] * self.dim, index, *reversed(digits)]


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x.view(1)


def slice_operands(
    x: Tensor, dim: int, index: Tensor, source: Tensor
) -> tuple[Tensor, int, Tensor, Tensor]:
    """Checks the shapes for `index_add`."""
    dim = wrap_dim(dim, x.ndim)
    require(index.ndim <= 1 and index.dtype in INDEX_DTYPES, "expected a vector of integer indices")
    require(source.dtype is x.dtype, "self and source must have the same dtype")
    x, source, index = _at_least_1d(x), _at_least_1d(source), _at_least_1d(index)
    expected = (*x.shape[:dim], len(index), *x.shape[dim + 1 :])
    require(source.shape == expected, f"expected a source of shape {list(expected)}")
    return x, dim, index, source


def by_slices(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Writes:
    """The indexing of `index_add`."""
    x, dim, index, source = slice_operands(x, dim, index, source)
    return Writes(x, dim, 1, in_range(index, x.shape[dim]), source)


def scatter_operands(
    x: Tensor, dim: int, index: Tensor, source: Tensor
) -> tuple[Tensor, int, Tensor, Tensor]:
    """Checks the shapes for `scatter`, and cuts the source to the shape of a nonempty index."""
    dim = wrap_dim(dim, x.ndim)
    require(source.dtype is x.dtype, "self and src must have the same dtype")
    x, source, index = _at_least_1d(x), _at_least_1d(source), _at_least_1d(index)
    if not index.numel():
        return x, dim, index, source
    require(x.ndim == index.ndim == source.ndim, "self, index and src differ in dimensions")
    require(
        all(n <= m for n, m in zip(index.shape, source.shape, strict=True))
        and all(index.shape[d] <= x.shape[d] for d in range(x.ndim) if d != dim),
        "the index is larger than src, or than self apart from the dimension scattered",
    )
    if source.shape != index.shape:
        source = source[tuple(map(slice, index.shape))]
    return x, dim, index, source


def by_elements(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Writes:
    """The indexing of `scatter`."""
    x, dim, index, source = scatter_operands(x, dim, index, source)
    if not index.numel():
        return Writes(x, dim, 1, index.long().view(0), x.narrow(dim, 0, 0))
    others = [d for d in range(x.ndim) if d != dim]
    if all(
        index.shape[d] == x.shape[d] and (x.shape[d] == 1 or not index.stride(d)) for d in others
    ):
        line = index.as_strided([index.shape[dim]], [index.stride(dim)])
        return Writes(x, dim, 1, in_range(line, x.shape[dim]), source)
    with bypass():
        starts = sum(index_along(index, d) * math.prod(x.shape[d + 1 :]) for d in others)
        step = math.prod(x.shape[dim + 1 :])
        positions = torch.add(starts, in_range(index, x.shape[dim]), alpha=step)
        return Writes(x, 0, x.ndim, positions.flatten(), source.flatten())


def by_offsets(x: Tensor, index: Tensor, source: Tensor) -> Writes:
    """The indexing of `put`."""
    require(index.dtype is torch.int64, "expected int64 indices")
    require(source.dtype is x.dtype, "self and source must have the same dtype")
    require(index.numel() == source.numel(), "expected one value for each index")
    x = _at_least_1d(x)
    return Writes(x, 0, x.ndim, in_range(index, x.numel(), wrap=True).flatten(), source.flatten())


def _integer_indices(x: Tensor, indices: Indices) -> dict[int, Tensor]:
    """The index of each dimension that has one."""
    found: dict[int, Tensor] = {}
    d = 0
    for index in indices:
        if index is not None and index.dtype in MASK_DTYPES:
            require(index.shape == x.shape[d : d + index.ndim], "the mask does not fit the tensor")
            found.update(enumerate(index.nonzero().to(x.device).unbind(1), d))
            d += index.ndim
            continue
        if index is not None:
            require(index.dtype in INDEX_DTYPES, "expected integer or bool tensors as indices")
            found[d] = index.to(x.device)
        d += 1
    require(found and d <= x.ndim, "expected at least one index, and at most one per dimension")
    return found


def by_subscripts(x: Tensor, indices: Indices, values: Tensor) -> Writes:
    """The indexing of `x[i, :, j]`."""
    require(values.dtype is x.dtype, "the source and the destination must have the same dtype")
    require(values.device == x.device or not values.ndim, "the source is on another device")
    require(x.is_cuda or not any(i is not None and i.is_cuda for i in indices), "bad index device")
    with bypass():
        values = values.to(x.device)
        found = _integer_indices(x, indices)
        dims = list(found)
        picks = torch.broadcast_tensors(*found.values())
        positions = in_range(picks[0], x.shape[dims[0]], wrap=True)
        for d, pick in zip(dims[1:], picks[1:], strict=True):
            positions = torch.add(
                in_range(pick, x.shape[d], wrap=True), positions, alpha=x.shape[d]
            )
        dim, span = dims[0], len(dims)
        if dims[-1] - dim >= span:  # indexed dimensions that are not adjacent come first
            x, dim = x.movedim(dims, list(range(span))), 0
        before, after = x.shape[:dim], x.shape[dim + span :]
        source = values.expand((*before, *positions.shape, *after))
        source = source.reshape((*before, positions.numel(), *after))
        return Writes(x, dim, span, positions.flatten(), source)
