"""Softmax over the stored entries: the dense formulas, with -inf wherever nothing is stored."""

import torch
from torch import Tensor

from samebits.ops.define.axes import wrap_dim
from samebits.ops.define.declare import formula, require
from samebits.ops.scatter.reduce import reduce_slices
from samebits.ops.sparse.entries import Entries, entries_of, matches
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS, working_dtype
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import exp, fma, log

aten = torch.ops.aten

_divide = Formula(lambda e, total: e / total)
_subtract_log = Formula(lambda shifted, total: shifted - log(total))
_gradient = Formula(lambda grad, y, total: y * (grad - total))
_log_gradient = Formula(lambda grad, y, total: fma(exp(y), -total, grad))


def _lines(entries: Entries, dim: int) -> tuple[Tensor, Tensor]:
    """The line along a sparse dimension that each entry lies on, and a zero for each line."""
    indices = entries.indices.clone()
    indices[dim].zero_()
    starts, line = entries._replace(indices=indices).positions()
    zeros = entries.values.new_zeros((), dtype=working_dtype(entries.values.dtype))
    return line, zeros.expand(starts.shape[1], *entries.values.shape[1:])


def _softmax(x: Tensor, dim: int, half_to_float: bool, logarithm: bool) -> Tensor:
    require(x.dtype in FLOATS and not half_to_float, "softmax needs a floating-point input")
    entries, dim = entries_of(x.coalesce()), wrap_dim(dim, x.ndim)
    if dim >= x.sparse_dim():
        dense = torch.log_softmax if logarithm else torch.softmax
        result = dense(entries.values, dim - x.sparse_dim() + 1)
    else:
        line, zeros = _lines(entries, dim)
        values = cast(entries.values, zeros.dtype)
        top = reduce_slices(zeros, 0, line, values, reduce="amax", include_self=False) + 0
        shifted = values - top[line]
        e = shifted.exp()
        total = sums.scatter_total(zeros, 0, line, e)[line]
        finish, operand = (_subtract_log, shifted) if logarithm else (_divide, e)
        result = finish(operand, total, dtype=x.dtype)
    return entries._replace(values=result).tensor(coalesced=True)


@formula("_sparse_softmax", on="sparse")
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """`softmax` over the coalesced entries."""
    return _softmax(x, dim, half_to_float, logarithm=False)


@formula("_sparse_log_softmax", on="sparse")
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """`log_softmax` over the coalesced entries."""
    return _softmax(x, dim, half_to_float, logarithm=True)


def _backward(grad: Tensor, output: Tensor, dim: int, logarithm: bool) -> Tensor:
    require(grad.shape == output.shape, "the gradient must have the output's shape")
    entries, given = entries_of(output.coalesce()), entries_of(grad.coalesce())
    y, dim = entries.values, wrap_dim(dim, output.ndim)
    found, positions = matches(entries.keys(), given.keys())
    g = torch.zeros_like(y).index_copy_(0, found, given.values[positions])
    if dim >= output.sparse_dim():
        dense = aten._log_softmax_backward_data if logarithm else aten._softmax_backward_data
        result = dense(g, y, dim - output.sparse_dim() + 1, y.dtype)
    else:
        line, zeros = _lines(entries, dim)
        width = y[0].numel() if len(y) else 0
        cells = (line[:, None] * width + torch.arange(width, device=y.device)).flatten()
        weights = None if logarithm else y.flatten()
        total = sums.scatter_total(zeros.flatten(), 0, cells, g.flatten(), weights=weights)
        finish = _log_gradient if logarithm else _gradient
        result = finish(g, y, total[cells].view(y.shape), dtype=y.dtype)
    return entries._replace(values=result).tensor(coalesced=True)


@formula("_sparse_softmax_backward_data", on="sparse")
def softmax_backward(grad: Tensor, output: Tensor, dim: int, x: Tensor) -> Tensor:
    """The dense gradient over the output's entries."""
    return _backward(grad, output, dim, logarithm=False)


@formula("_sparse_log_softmax_backward_data", on="sparse")
def log_softmax_backward(grad: Tensor, output: Tensor, dim: int, x: Tensor) -> Tensor:
    """The dense gradient over the output's entries."""
    return _backward(grad, output, dim, logarithm=True)
