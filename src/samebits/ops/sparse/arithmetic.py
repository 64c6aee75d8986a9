"""Elementwise ops and sums of sparse tensors."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import Dims, read_as, reduced_dims, reduced_shape
from samebits.ops.define.declare import Defer, DeferToCpu, exact, formula, require
from samebits.ops.scatter.accumulate import add_slices, update
from samebits.ops.scatter.indices import Writes
from samebits.ops.sparse.entries import Entries, entries_of, in_layout_of, is_sparse, matches
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS, is_integral, result_type, scalar, working_dtype

_UNARY = """abs angle asin asinh atan atanh ceil deg2rad erf erfinv expm1 floor frac log1p
    nan_to_num rad2deg relu round sgn sign signbit sin sinh sqrt tan tanh trunc"""


@formula(*_UNARY.split(), "pow.Tensor_Scalar", "threshold_backward", on="sparse")
def of_coalesced_values(*args: Any, **kwargs: Any) -> Defer:
    """The dense op on the values, after `coalesce`."""
    return Defer()


@formula(
    *("mul.Scalar", "div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode"),
    *("floor_divide", "floor_divide.Scalar"),
    on="sparse",
)
def of_stored_values(*args: Any, **kwargs: Any) -> Defer:
    """The dense op on each stored value; if it rounds to an integer, after `coalesce`."""
    return Defer()


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    """A compressed destination has to be given room for the result's entries."""
    if out is None or out.layout != result.layout or out.is_sparse or out.shape != result.shape:
        return result
    require(torch.can_cast(result.dtype, out.dtype), "the result cannot be cast to the output")
    return out.resize_as_sparse_(result).copy_(result)


def _require_alike(x: Tensor, y: Tensor) -> None:
    require(x.shape == y.shape, "the operands' shapes must match")
    require(x.dense_dim() == y.dense_dim(), "the operands' sparse dimensions must match")


def _factor(alpha: Any, dtype: torch.dtype) -> float:
    require(dtype.is_complex or not isinstance(alpha, complex), "alpha must not be complex")
    return scalar(alpha if alpha.imag else alpha.real, dtype.to_real())


def _add_sparse(x: Tensor, y: Tensor, alpha: Any, dtype: torch.dtype) -> Tensor:
    _require_alike(x, y)
    a, b = entries_of(x), entries_of(y)
    first, second, options = a.values.to(dtype), b.values.to(dtype), {}
    if is_integral(dtype):
        second = torch.zeros_like(second).add_(second, alpha=alpha)
    elif alpha != 1:
        weights = first.new_ones(len(first) + len(second), dtype=working_dtype(dtype.to_real()))
        weights[len(first) :].fill_(_factor(alpha, dtype))
        options["weights"] = weights
    both = Entries(torch.cat([a.indices, b.indices], 1), torch.cat([first, second]), x.shape)
    return in_layout_of(x, both.summed(**options))


def _add_to_dense(x: Tensor, y: Tensor, alpha: Any, dtype: torch.dtype, in_place: bool) -> Tensor:
    require(x.shape == y.shape, "the operands' shapes must match")
    entries = entries_of(y)
    values, factor = (
        entries.values.to(dtype),
        alpha if is_integral(dtype) else _factor(alpha, dtype),
    )
    result = x if in_place else x.to(dtype, copy=True, memory_format=torch.contiguous_format)

    def combine(base: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        if is_integral(dtype):
            return base.index_add(dim, index, source, alpha=alpha)
        return add_slices(base, dim, index, source, alpha=factor)

    writes = Writes(result[None], 0, len(entries.indices) + 1, entries.keys(), values)
    is_plain = dtype in FLOATS and result.is_contiguous()
    if not (is_plain and sums.add_at(writes.base(), 0, writes.positions, values, alpha=factor)):
        update(writes, combine)
    return result


@exact("add.Tensor", on="sparse")
def add(x: Tensor, y: Tensor, *, alpha: Any = 1, out: Tensor | None = None) -> Any:
    """x + alpha * y over all stored values. A sparse result is coalesced."""
    require(
        isinstance(x, Tensor) and isinstance(y, Tensor), "cannot add a number to a sparse tensor"
    )
    dtype = result_type((x, y))
    require(not is_integral(dtype) or isinstance(alpha, int), "alpha must be an integer")
    if not is_sparse(x):
        return _add_to_dense(x, y, alpha, dtype, in_place=out is x and x.dtype is dtype)
    if is_sparse(y):
        return _into(out, _add_sparse(x, y, alpha, dtype))
    require(not x.is_sparse and out is not x, "add(sparse, dense) is not supported")
    return torch.add(x.to_dense(), y, alpha=alpha)


@exact("sub.Tensor", on="sparse")
def sub(x: Tensor, y: Tensor, *, alpha: Any = 1, out: Tensor | None = None) -> Any:
    """x - alpha * y over all stored values. A sparse result is coalesced."""
    require(torch.bool not in (x.dtype, y.dtype), "cannot subtract with a bool")
    return add(x, y, alpha=-alpha, out=out)


@formula("mul.Tensor", on="sparse")
def mul(x: Tensor, y: Tensor) -> Any:
    """Each stored value times a dense one. Two sparse factors are coalesced first."""
    if not (is_sparse(x) and is_sparse(y)):
        return Defer()
    if not (x.is_sparse and y.is_sparse):
        return DeferToCpu()  # PyTorch takes compressed factors to the COO layout
    x, y = x.coalesce(), y.coalesce()
    if not (x.ndim and y.ndim):
        return x * y.to_dense() if x.ndim else y * x.to_dense()
    require(x.ndim == y.ndim, "the operands' dimensions must match")
    if x.shape != y.shape:
        shape = [m if n == 1 else n for n, m in zip(x.shape, y.shape, strict=True)]
        x, y = (torch.ops.aten._sparse_broadcast_to(v, shape).coalesce() for v in (x, y))
    _require_alike(x, y)
    a, b = entries_of(x), entries_of(y)
    left, right = matches(a.keys(), b.keys())
    values = a.values[left] * b.values[right]
    return Entries(a.indices[:, left], values, x.shape).tensor(coalesced=True)


def _sum_dtype(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (torch.int64 if is_integral(x.dtype) else x.dtype)


def _sum_over(x: Tensor, dims: list[int], keepdim: bool, dtype: torch.dtype) -> Entries:
    """Summed dense dimensions become further entries, so that there is one rounding."""
    indices, values, _ = entries_of(x)
    sparse = len(indices)
    dense = [d - sparse + 1 for d in dims if d >= sparse]
    shape = reduced_shape(x, dims, keepdim)
    kept = [d for d in range(sparse) if keepdim or d not in dims]
    indices = indices.index_fill(0, indices.new_tensor([d for d in dims if d < sparse]), 0)[kept]
    values = values.to(dtype).movedim(dense, list(range(1, len(dense) + 1)))
    values = values.flatten(0, len(dense))
    indices = indices.repeat_interleave(len(values) // max(indices.shape[1], 1), 1)
    return Entries(indices, values.reshape(len(values), *shape[len(kept) :]), shape).summed()


@exact("sum", on="sparse")
def sum_of_all(x: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    """The sum of all stored values."""
    dtype = _sum_dtype(x, dtype)
    return read_as(entries_of(x).values, dtype).sum(dtype=dtype)


@exact("sum.dim_IntList", "_sparse_csr_sum.dim_dtype", on="sparse")
def sum_(
    x: Tensor, dim: Dims, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    """The sum of the stored values; for the COO layout, dense if no sparse dimension remains."""
    require(x.is_sparse or keepdim, "sums of compressed tensors need keepdim=True")
    dims = reduced_dims(x, dim)
    result = in_layout_of(x, _sum_over(x, dims, keepdim, _sum_dtype(x, dtype)))
    is_dense = x.is_sparse and all(d in dims for d in range(x.sparse_dim()))
    return result.to_dense() if is_dense else result


@exact("_sparse_sum.dim", on="sparse")
def sparse_sum(x: Tensor, dim: list[int]) -> Tensor:
    """The sum of the stored values; dense if no sparse dimension remains."""
    require(x.is_sparse, "expected a COO tensor")
    entries = _sum_over(x, reduced_dims(x, dim) if dim else [], False, x.dtype)
    return entries.tensor(coalesced=True) if len(entries.indices) else entries.values.sum(0)


@formula(
    *("native_norm", "native_norm.ScalarOpt_dim_dtype", "norm.Scalar", "norm.ScalarOpt_dim"),
    on="sparse",
)
def norm(*args: Any, **kwargs: Any) -> Defer:
    """The norm of the values, after `coalesce`."""
    return Defer()
