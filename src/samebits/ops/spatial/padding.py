"""The transposes of padding and unfolding: each element sums those that were copied from it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import exact, require
from samebits.ops.spatial.layout import format_of, in_format
from samebits.ops.spatial.links import counting, joined, outer_product, summed
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS

Sizes = Sequence[int]


def _by_parts(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A sum of real or complex values."""
    if x.is_complex():
        x = x.resolve_conj()
        return torch.complex(function(x.real), function(x.imag))
    if x.dtype not in FLOATS:
        raise NotImplementedError
    return function(x)


def _unpad(grad: Tensor, x: Tensor, padding: Sizes, origin: Callable[[Tensor, int], Tensor]) -> Any:
    dims = len(padding) // 2
    require(len(padding) == 2 * dims and 1 <= x.ndim - dims <= 2, "the padding does not fit")
    sizes = x.shape[-dims:]
    spans = list(zip(sizes, padding[-2::-2], padding[::-2], strict=True))
    padded = [size + before + after for size, before, after in spans]
    require(grad.shape == (*x.shape[:-dims], *padded), "the gradient has the wrong shape")
    require(grad.dtype is x.dtype, "the gradient has the wrong dtype")
    unpadded = [counting(n, x) - before for n, (_, before, _) in zip(padded, spans, strict=True)]
    origins = [origin(p, size) for p, size in zip(unpadded, sizes, strict=True)]
    is_inside = outer_product([o == p for o, p in zip(origins, unpadded, strict=True)])
    border = is_inside.logical_not().reshape(-1).nonzero()[:, 0]
    targets = joined(origins, sizes)[border]
    planes = math.prod(x.shape[:-dims])
    layout = format_of(x) if x.ndim > dims + 1 else torch.contiguous_format

    def fold(part: Tensor) -> Tensor:
        if min(padding) < 0:
            return summed(part, dims, sizes, joined(origins, sizes))
        inside = part
        for dim, (size, before, _) in enumerate(spans, -dims):
            inside = inside.narrow(dim, before, size)
        base = (inside + 0.0).reshape(planes, math.prod(sizes))  # a sum of one -0 is +0
        source = part.reshape(planes, math.prod(padded))
        return sums.scatter_total(base, 1, targets, source, rows=border).view(x.shape)

    result = _by_parts(fold, grad)
    return in_format(result, layout)


def _reflected(positions: Tensor, size: int) -> Tensor:
    return size - 1 - (size - 1 - positions.abs()).abs()


@exact(*[f"reflection_pad{d}d_backward" for d in (1, 2, 3)])
def reflection_backward(grad: Tensor, x: Tensor, padding: Sizes) -> Any:
    """The sum of the gradients of each element's copies."""
    require(
        all(n < x.shape[-1 - i // 2] for i, n in enumerate(padding)),
        "the padding must be less than the size",
    )
    return _unpad(grad, x, padding, _reflected)


@exact(*[f"replication_pad{d}d_backward" for d in (1, 2, 3)])
def replication_backward(grad: Tensor, x: Tensor, padding: Sizes) -> Any:
    """The sum of the gradients of each element's copies."""
    return _unpad(grad, x, padding, lambda positions, size: positions.clamp(0, size - 1))


@exact("col2im")
def col2im(
    columns: Tensor, sizes: Sizes, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Any:
    """The sum of the values that fall on each position."""
    options = (sizes, kernel, dilation, padding, stride)
    require(all(len(values) == 2 for values in options), "expected two values for each option")
    require(min(*kernel, *dilation, *stride) > 0 and min(padding) >= 0, "an option is out of range")
    require(columns.ndim in (2, 3) and min(columns.shape[-2:]) > 0, "expected 2-D or 3-D columns")
    positions = []
    for size, taps, gap, before, step in zip(*options, strict=True):
        count = (size + 2 * before - gap * (taps - 1) - 1) // step + 1
        require(count > 0, "the kernel is larger than the padded output")
        positions.append(
            counting(taps, columns)[:, None] * gap + counting(count, columns) * step - before
        )
    down, across = positions[0][:, None, :, None], positions[1][None, :, None, :]
    require(columns.shape[-2] % math.prod(kernel) == 0, "the kernel's size must divide the rows")
    require(columns.shape[-1] == down.shape[2] * across.shape[3], "wrong number of blocks")
    inside = ((down >= 0) & (down < sizes[0])) & ((across >= 0) & (across < sizes[1]))
    sources = inside.reshape(-1).nonzero()[:, 0]
    targets = (down * sizes[1] + across).reshape(-1)[sources]
    blocks = columns.unflatten(-2, (columns.shape[-2] // math.prod(kernel), math.prod(kernel)))
    return _by_parts(lambda part: summed(part, 2, sizes, targets, sources).contiguous(), blocks)
