"""Matrix products with sparse factors. An element that is not stored contributes no term."""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import along, index_along
from samebits.ops.define.declare import exact, formula, require
from samebits.ops.scatter.accumulate import add_slices
from samebits.ops.scatter.reduce import reduce_slices
from samebits.ops.sparse.entries import Entries, entries_of, in_layout_of, is_sparse, with_values
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, is_integral, scalar
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, fma, where

_BLOCK = 1 << 20  # elements of a temporary
_TINY = float.fromhex("0x1p-968")  # the error of a product above this is a float64

_scaled = Formula(lambda factor, x: fma(factor, x, 0))


@Formula
def _split_product(factor: Value, x: Value) -> tuple[Value, Value, Value]:
    """factor * x as an exact sum of two numbers, and where that fails."""
    head, ordinary = factor * x, (abs(x) < math.inf) & (x != 0) & (factor != 0)
    fails = ordinary & ((abs(head) < _TINY) | (abs(head) == math.inf))
    return head, where(ordinary, fma(factor, x, -head), 0), fails


def _real_terms(
    base: Tensor,
    index: Tensor,
    source: Tensor,
    rows: Tensor,
    weights: Tensor,
    alpha: float,
    beta: float,
) -> Tensor:
    dtype = source.dtype
    if dtype is not torch.float64 or beta in (0, 1, -1):
        # beta * base is exact in float64.
        if beta:
            base = _scaled(beta, base, dtype=dtype if abs(beta) == 1 else torch.float64)
        return sums.scatter_total(
            base, 0, index, source, rows=rows, weights=weights, alpha=alpha, dtype=dtype
        )
    # The bias joins the terms, so alpha has to move into the weights.
    head, tail, fails = _split_product(alpha, weights, dtype=(dtype, dtype, torch.bool))
    if alpha != 1 and fails.any():
        raise NotImplementedError("alpha times a stored value leaves the range of float64")
    each = torch.arange(len(base), device=base.device)
    return sums.scatter_total(
        base.new_zeros(()).expand(base.shape),
        0,
        torch.cat([index, index, each]),
        torch.cat([source, torch.where(source.isfinite(), source, 0), base]),
        rows=torch.cat([rows, rows + len(source), each + 2 * len(source)]),
        weights=torch.cat([head, tail, base.new_full((len(base),), beta)]),
    )


def _terms(
    base: Tensor,
    index: Tensor,
    source: Tensor,
    rows: Tensor,
    weights: Tensor,
    alpha: Any,
    beta: Any,
) -> Tensor:
    """Row d is beta * base[d] + alpha * sum(weights[i] * source[rows[i]]) where index[i] == d."""
    require(base.dtype is source.dtype is weights.dtype, "expected operands of one dtype")
    if beta == 0:
        base = base.new_zeros(()).expand(base.shape)
    if is_integral(source.dtype):
        terms = along(weights, 0, source.ndim) * source[rows]
        return (base * int(beta)).index_add_(0, index, terms, alpha=int(alpha))
    real = source.dtype.to_real()
    if source.is_complex() and (alpha.imag or beta.imag):
        product = _terms(base, index, source, rows, weights, 1, 0) * alpha
        return torch.add(product, base, alpha=beta)
    require(not (alpha.imag or beta.imag), "alpha and beta must not be complex")
    factors = scalar(alpha.real, real), scalar(beta.real, real)
    if not source.is_complex():
        return _real_terms(base, index, source, rows, weights, *factors)
    turned = torch.complex(-source.imag, source.real)
    parts = _real_terms(
        torch.view_as_real(base.resolve_conj()),
        index.repeat(2),
        torch.view_as_real(torch.cat([source, turned])),
        torch.cat([rows, rows + len(source)]),
        torch.cat([weights.real, weights.imag]),
        *factors,
    )
    return torch.view_as_complex(parts)


def _matrix_entries(x: Tensor) -> Entries:
    require(not x.dense_dim(), "a sparse factor must have no dense dimensions")
    return entries_of(x)


def _pairs(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each term of a @ b has an index, a factor from a, and a position among the values of b."""
    (row, inner), left, _ = _matrix_entries(a)
    (line, column), right, _ = _matrix_entries(b)
    line, order = line.sort()
    with bypass():
        first = torch.searchsorted(line, inner.contiguous())
        counts = torch.searchsorted(line, inner.contiguous(), right=True) - first
        of_a = torch.repeat_interleave(counts)
        of_b = order[index_along(of_a, 0) + (first - counts.cumsum(0) + counts)[of_a]]
        return torch.stack([row[of_a], column[of_b]]), left[of_a], right, of_b


def _sparse_product(bias: Tensor | None, a: Tensor, b: Tensor, alpha: Any, beta: Any) -> Entries:
    shape = (a.shape[0], b.shape[1])
    indices, weights, source, rows = _pairs(a, b)
    added = Entries(indices[:, :0], weights[:0], shape) if bias is None else _matrix_entries(bias)
    both = Entries(
        torch.cat([indices, added.indices], 1), torch.cat([weights, added.values]), shape
    )
    distinct, position = both.positions()
    base = added.values.new_zeros(distinct.shape[1]).index_add_(
        0, position[len(rows) :], added.values
    )
    return Entries(
        distinct, _terms(base, position[: len(rows)], source, rows, weights, alpha, beta), shape
    )


def _has_plain_rows(a: Tensor) -> bool:
    return a.layout is torch.sparse_csr and a.is_cpu and a.dtype in FLOATS and not a.dense_dim()


def _by_rows(a: Tensor, b: Tensor) -> Tensor:
    """a @ b for a CSR and a dense matrix, without an index of the rows."""
    with bypass():
        starts, columns, values = a.crow_indices().long(), a.col_indices().long(), a.values()
        ends = starts.shape == (a.shape[0] + 1,) and (starts[0].item(), starts[-1].item())
    if ends == (0, values.numel()):
        with contextlib.suppress(RuntimeError, IndexError):
            return sums.segment_total(b, starts, columns, values)
    (row, inner), weights, _ = _matrix_entries(a)  # which names what is wrong
    return _terms(b.new_zeros(()).expand(a.shape[0], b.shape[1]), row, b, inner, weights, 1, 0)


def _require_matrices(a: Tensor, b: Tensor, ndim: int = 2) -> None:
    require(a.ndim == b.ndim == ndim, f"expected factors with {ndim} dimensions")
    require(a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2], "the shapes do not match")
    require(a.dtype is b.dtype, "expected factors of one dtype")


@exact("addmm", "_sparse_addmm", on="sparse")
def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """beta * bias + alpha * a @ b. A sparse bias is coalesced first; complex scalars apply last."""
    _require_matrices(a, b)
    shape = (a.shape[0], b.shape[1])
    if is_sparse(bias):
        require(is_sparse(a) and is_sparse(b), "a sparse bias needs two sparse factors")
        require(bias.shape == shape, "a sparse bias must have the result's shape")
        return in_layout_of(bias, _sparse_product(bias, a, b, alpha, beta))
    bias = bias.expand(shape)
    if (
        beta == 0
        and alpha == 1
        and bias.dtype is b.dtype
        and not is_sparse(b)
        and _has_plain_rows(a)
    ):
        return _by_rows(a, b)
    if is_sparse(a) and is_sparse(b):
        (row, column), weights, source, rows = _pairs(a, b)
        positions = row * shape[1] + column
        return _terms(bias.flatten(), positions, source, rows, weights, alpha, beta).view(shape)
    if is_sparse(a):
        (row, inner), weights, _ = _matrix_entries(a)
        return _terms(bias, row, b, inner, weights, alpha, beta)
    (inner, column), weights, _ = _matrix_entries(b)
    return _terms(bias.T, column, a.T.contiguous(), inner, weights, alpha, beta).T.contiguous()


@exact("mm", "_sparse_sparse_matmul", on="sparse")
def mm(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. If both are sparse it is too: COO if a is, and else CSR."""
    _require_matrices(a, b)
    if is_sparse(a) and is_sparse(b):
        result = _sparse_product(None, a, b, 1, 0).tensor(coalesced=True)
        return result if a.is_sparse else result.to_sparse_csr()
    if _has_plain_rows(a):
        return _by_rows(a, b)
    return addmm((b if is_sparse(a) else a).new_zeros(()), a, b, beta=0)


@exact("addmv", on="sparse")
def addmv(bias: Tensor, a: Tensor, x: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """beta * bias + alpha * a @ x."""
    require(x.ndim == 1 and bias.ndim <= 1, "expected vectors")
    return addmm(bias.unsqueeze(-1), a, x.unsqueeze(1), beta=beta, alpha=alpha).squeeze(1)


@exact("mv", on="sparse")
def mv(a: Tensor, x: Tensor) -> Tensor:
    """a @ x."""
    require(x.ndim == 1 and not is_sparse(x), "expected a dense vector")
    return mm(a, x.unsqueeze(1)).squeeze(1)


@exact("bmm", on="sparse")
def bmm(a: Tensor, b: Tensor) -> Tensor:
    """a @ b for each matrix of a sparse and a dense batch."""
    _require_matrices(a, b, 3)
    require(not is_sparse(b), "the second factor must be dense")
    (batch, row, inner), weights, (count, height, depth) = _matrix_entries(a)
    zeros = b.new_zeros(()).expand(count * height, b.shape[2])
    result = _terms(
        zeros, batch * height + row, b.flatten(0, 1), batch * depth + inner, weights, 1, 0
    )
    return result.view(count, height, b.shape[2])


@exact("sspaddmm.out", on="sparse")
def sspaddmm(
    bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1, out: Tensor
) -> Tensor:
    """beta * bias + alpha * a @ b, stored sparsely."""
    require(bias.is_sparse and a.is_sparse and not is_sparse(b), "expected sparse, sparse, dense")
    _require_matrices(a, b)
    shape = (a.shape[0], b.shape[1])
    if out is bias and beta == 0:  # how smm asks
        bias.sparse_resize_and_clear_(shape, 2, 0)
    require(bias.shape == shape, "the bias must have the result's shape")
    every = torch.ones_like(b, dtype=torch.bool).nonzero().T
    stored = Entries(every, b.flatten(), b.shape).tensor(coalesced=True)
    result = addmm(bias, a, stored, beta=beta, alpha=alpha)
    return out.sparse_resize_and_clear_(shape, 2, 0).copy_(result)


@exact("hspmm", on="sparse")
def hspmm(a: Tensor, b: Tensor) -> Tensor:
    """The rows of a @ b in which a has an entry."""
    _require_matrices(a, b)
    (row, inner), weights, _ = _matrix_entries(a)
    named, row = row.unique(return_inverse=True)
    zeros = b.new_zeros(()).expand(len(named), b.shape[1])
    values = _terms(zeros, row, b, inner, weights, 1, 0)
    return Entries(named[None], values, (len(a), b.shape[1])).tensor(coalesced=True)


def _sampled(
    a: Tensor, rows: Tensor, b: Tensor, columns: Tensor, bias: Tensor, alpha: float, beta: float
) -> Tensor:
    """beta * bias + alpha * (a[rows] . b[columns]), for real tensors."""
    result = torch.empty_like(bias, memory_format=torch.contiguous_format)
    step = max(_BLOCK // max(a.shape[1], 1), 1)
    for part in (slice(i, i + step) for i in range(0, len(result), step)):
        x, y = a.index_select(0, rows[part]), b.index_select(0, columns[part])
        sums.dot(x, y, [1], bias=bias[part], alpha=alpha, beta=beta, out=result[part])
    return result


@exact("sparse_sampled_addmm", on="sparse")
def sampled_addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """beta * bias + alpha * a @ b where the bias has an entry. Complex scalars apply last."""
    require(bias.layout == torch.sparse_csr, "expected a CSR bias")
    require(not (is_sparse(a) or is_sparse(b)), "expected dense factors")
    _require_matrices(a, b, max(a.ndim, 2))
    shape, batch = (*a.shape[:-1], b.shape[-1]), a.shape[:-2]
    require(bias.dtype is a.dtype and not is_integral(a.dtype), "expected one floating-point dtype")
    require(bias.shape in (shape, shape[-2:]), "the bias must have the product's shape")
    if bias.shape != shape:
        parts = bias.crow_indices(), bias.col_indices(), bias.values()
        bias = torch.ops.aten._sparse_csr_tensor_unsafe(
            *(p.repeat(*batch, 1) for p in parts),
            shape,
            dtype=a.dtype,
            layout=bias.layout,
            device=a.device,
        )
    indices, values, _ = _matrix_entries(bias)
    rows = Entries(indices[:-1], values, shape).keys()
    columns = rows // max(shape[-2], 1) * shape[-1] + indices[-1]
    a, b = a.flatten(0, -2), b.mT.flatten(0, -2).contiguous()
    last = a.is_complex() and bool(alpha.imag or beta.imag)
    factors = (1, 0) if last else tuple(scalar(f.real, a.dtype.to_real()) for f in (alpha, beta))
    if not a.is_complex():
        require(not (alpha.imag or beta.imag), "alpha and beta must not be complex")
        return with_values(bias, _sampled(a, rows, b, columns, values, *factors))
    a = torch.cat([a.real, a.imag], 1)
    result = torch.complex(
        _sampled(a, rows, torch.cat([b.real, -b.imag], 1), columns, values.real, *factors),
        _sampled(a, rows, torch.cat([b.imag, b.real], 1), columns, values.imag, *factors),
    )
    if last:
        result = torch.add(result * alpha, values, alpha=beta) if beta else result * alpha
    return with_values(bias, result)


_REDUCTIONS = {"max": "amax", "min": "amin", "amax": "amax", "amin": "amin"}


@formula("_sparse_mm_reduce_impl", on="sparse")
def mm_reduce(a: Tensor, b: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """The exact sum or mean of each row's terms, or the first extreme of the rounded terms."""
    _require_matrices(a, b)
    require(a.layout == torch.sparse_csr and not is_sparse(b), "expected a CSR and a dense matrix")
    require(a.dtype in FLOATS, "expected floating-point matrices")
    (row, inner), weights, _ = _matrix_entries(a)
    zeros, starts = b.new_zeros(()).expand(len(a), b.shape[1]), a.crow_indices()
    if reduce in ("sum", "mean"):
        divisor = starts.diff().long() if reduce == "mean" else None
        result = add_slices(zeros, 0, row, b, rows=inner, weights=weights, divisor=divisor)
        return result, starts.new_empty(0)
    terms = weights[:, None] * b[inner]
    result = reduce_slices(zeros, 0, row, terms, reduce=_REDUCTIONS[reduce], include_self=False)
    wins = torch.where((terms == result[row]) | terms.isnan(), index_along(terms, 0), len(row))
    chosen = row.new_full(result.shape, len(row))
    chosen.scatter_reduce_(0, row[:, None].expand_as(wins), wins, "amin")
    return result, chosen.to(starts.dtype)


@formula("_sparse_mm_reduce_impl_backward", on="sparse")
def mm_reduce_backward(
    a: Tensor, grad: Tensor, b: Tensor, reduce: str, chosen: Tensor, wanted: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    """Exact sums over the terms that count. A mean first divides the gradient in float64."""
    (row, inner), weights, _ = _matrix_entries(a)
    source, rows, factors, columns = grad, row, b, inner
    if reduce == "mean":
        source = grad.double() / a.crow_indices().diff()[:, None]
    elif reduce != "sum":
        rows = columns = index_along(row, 0)
        wins = chosen[row] == rows[:, None]
        source, factors = torch.where(wins, grad[row], 0), torch.where(wins, b[inner], 0)
    zeros = b.new_zeros(()).expand(b.shape)
    return (
        with_values(a, _sampled(source, rows, factors, columns, weights, 1, 0))
        if wanted[0]
        else None,
        add_slices(zeros, 0, inner, source, rows=rows, weights=weights) if wanted[1] else None,
    )
