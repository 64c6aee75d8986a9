"""Matrix products. Each result is one exact sum, its bias included."""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import broadcast_shape
from samebits.ops.define.declare import Defer, exact, formula, require
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS, is_integral, result_type, scalar
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import fma

formula.composed("_trilinear", "Products of pairs, each exact, from left to right.")


def _check(a: Tensor, b: Tensor, dims: tuple[int, int]) -> None:
    if (a.ndim, b.ndim) != dims:
        raise RuntimeError("the factors have the wrong number of dimensions")
    if a.dtype is not b.dtype:
        raise RuntimeError("the factors have different dtypes")
    if dims[0] == 3 and a.shape[0] != b.shape[0]:
        raise RuntimeError("the factors have different batch sizes")


def _scaled(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    dtype = a.dtype
    require(bias.dtype is dtype, "the bias has another dtype than the factors")
    if alpha == 1 == beta:
        return sums.matmul(a, b, bias=bias)
    bias.expand(*a.shape[:-1], b.shape[-1])  # its shape counts even if its values do not
    return sums.matmul(a, b, bias=bias, alpha=scalar(alpha, dtype), beta=scalar(beta, dtype))


def _not_real(a: Tensor) -> Tensor | Defer:
    """PyTorch truncates a float alpha or beta for integer factors, and then rounds nothing."""
    if not is_integral(a.dtype):
        raise NotImplementedError
    return Defer()


@exact("mm")
def mm(a: Tensor, b: Tensor) -> Tensor:
    """a @ b."""
    _check(a, b, (2, 2))
    if not a.is_floating_point():
        raise NotImplementedError
    return sums.matmul(a, b)


@exact("bmm")
def bmm(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, for each matrix of a batch."""
    _check(a, b, (3, 3))
    if not a.is_floating_point():
        raise NotImplementedError
    return sums.matmul(a, b)


@exact("mv")
def mv(a: Tensor, x: Tensor) -> Tensor:
    """a @ x."""
    _check(a, x, (2, 1))
    require(a.shape[1] == len(x), "size mismatch")
    if not a.is_floating_point():
        raise NotImplementedError
    return sums.dot(a, x, (1,))


@exact("dot", "vdot")
def dot(x: Tensor, y: Tensor) -> Tensor:
    """sum(x * y)."""
    _check(x, y, (1, 1))
    require(len(x) == len(y), "inconsistent tensor size")
    if not x.is_floating_point():
        raise NotImplementedError
    return sums.dot(x, y, (0,))


@exact("addmm")
def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    """beta * bias + alpha * a @ b."""
    _check(a, b, (2, 2))
    return _scaled(bias, a, b, beta, alpha) if a.is_floating_point() else _not_real(a)


@exact("baddbmm")
def baddbmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    """beta * bias + alpha * a @ b, for each matrix of a batch."""
    _check(a, b, (3, 3))
    return _scaled(bias, a, b, beta, alpha) if a.is_floating_point() else _not_real(a)


@exact("addbmm")
def addbmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    """beta * bias + alpha * sum(a[i] @ b[i])."""
    _check(a, b, (3, 3))
    if not a.is_floating_point():
        return _not_real(a)
    require(a.shape[2] == b.shape[1], "incompatible matrix sizes")
    return _scaled(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta, alpha)


@exact("addmv")
def addmv(bias: Tensor, a: Tensor, x: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    """beta * bias + alpha * a @ x."""
    _check(a, x, (2, 1))
    if not a.is_floating_point():
        return _not_real(a)
    return _scaled(bias.expand(len(a))[:, None], a, x[:, None], beta, alpha).squeeze(1)


# A sum that is exactly zero is +0, which an fma gives unless its bias is -0.
_one_term = Formula(lambda bias, x, y: fma(x, y, bias + 0))


@exact("addr")
def addr(bias: Tensor, x: Tensor, y: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * bias + alpha * outer(x, y)."""
    dtype = result_type((bias, x, y))
    if is_integral(dtype):
        raise NotImplementedError
    require(x.ndim == 1 == y.ndim, "expected vectors")
    require(bool not in (type(alpha), type(beta)), "a bool scalar needs a bool result")
    if alpha == 1 == beta and bias.dtype is x.dtype is y.dtype in FLOATS and x.is_cpu:
        return _one_term(bias.expand(len(x), len(y)), x[:, None], y).contiguous()
    return torch.addmm(
        bias.to(dtype), x.to(dtype)[:, None], y.to(dtype)[None], beta=beta, alpha=alpha
    )


def _is_ordinary(*tensors: Tensor) -> bool:
    """Whether these are strided, not nested, and at least vectors. PyTorch deals with the rest."""
    return all(x.layout is torch.strided and not x.is_nested and x.ndim for x in tensors)


def _reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """A fresh result in its final shape. Autograd would restrict what may be done to a view."""
    return torch.ops.aten._unsafe_view.default(x, shape)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _folded(a: Tensor, b: Tensor) -> Tensor:
    """A batch times one matrix or vector, as a single product."""
    return _reshaped(_rows(a).matmul(b), a.shape[:-1] + b.shape[1:])


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else x[(None,) * (rank - x.ndim)]


def _broadcast(a: Tensor, b: Tensor) -> Tensor:
    """A batch dimension that only one factor has joins that factor's rows or columns. The other
    factor is then never expanded, and its gradient sums over that dimension within one product.
    """
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    count, shape = len(batch), (*batch, a.shape[-2], b.shape[-1])
    a, b = _with_rank(a, len(shape)), _with_rank(b, len(shape))
    paired = [d for d in range(count) if a.shape[d] == b.shape[d]]
    of_a, of_b = ([d for d in range(count) if d not in paired and x.shape[d] != 1] for x in (a, b))
    rows, columns = [*of_a, count], [*of_b, count + 1]
    size, height, width = (math.prod(shape[d] for d in dims) for dims in (paired, rows, columns))
    a = a.permute(*paired, *of_b, *rows, -1).reshape(size, height, a.shape[-1])
    b = b.permute(*paired, *of_a, -2, *columns).reshape(size, b.shape[-2], width)
    order = paired + rows + columns
    product = torch.bmm(a, b).view([shape[d] for d in order])
    return _reshaped(product.movedim(list(range(len(order))), order).contiguous(), shape)


@exact("matmul", on="autograd")
def matmul(a: Tensor, b: Tensor) -> Tensor | Defer:
    """a @ b. The gradient of a factor that is broadcast is one exact sum over the whole batch."""
    if not _is_ordinary(a, b) or (a.ndim <= 2 and b.ndim <= 2):
        return Defer()
    if b.ndim <= 2:
        return _folded(a, b)
    if a.ndim <= 2:
        transposed = _folded(b.mT, a.t())
        return transposed.mT.contiguous() if a.ndim == 2 else transposed
    if a.shape[:-2] != b.shape[:-2]:
        if b.ndim <= a.ndim and all(size == 1 for size in b.shape[:-2]):
            return _folded(a, b.view(b.shape[-2:]))
        return _broadcast(a, b)
    # b's view comes first, so that x @ x adds to its gradient in one order at any rank.
    right = b.flatten(0, -3)
    product = torch.bmm(a.flatten(0, -3), right)
    return _reshaped(product, a.shape[:-2] + product.shape[1:])


@exact("matmul")
def matmul_without_graph(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. The gradient of a factor that is broadcast is one exact sum over the whole batch."""
    if a.dtype is b.dtype and a.dtype in FLOATS:
        if a.ndim >= 2 and b.ndim >= 2:
            return sums.matmul(a, b)
        if b.ndim == 1 and a.shape[-1:] == b.shape:
            return sums.dot(a, b, (-1,))
    raise NotImplementedError


@formula("linalg_multi_dot", on="autograd")
def multi_dot(factors: list[Tensor]) -> Tensor:
    """Exact products of pairs, from left to right whatever the shapes."""
    require(len(factors) >= 2, "expected at least 2 tensors")
    first, *middle, last = factors
    require(
        first.ndim in (1, 2) and last.ndim in (1, 2) and all(x.ndim == 2 for x in middle),
        "expected matrices, of which the first and the last may be vectors",
    )
    ends = first if first.ndim == 2 else first[None], last if last.ndim == 2 else last[:, None]
    product = functools.reduce(torch.mm, [ends[0], *middle, ends[1]])
    shape = first.shape[:-1] + last.shape[1:]
    return product if len(shape) == 2 else _reshaped(product, shape)


@formula("chain_matmul", on="autograd")
def chain_matmul(factors: list[Tensor]) -> Tensor | Defer:
    """Exact products of pairs, from left to right whatever the shapes."""
    if len(factors) <= 2:
        return Defer()
    require(all(x.ndim == 2 for x in factors), "expected matrices")
    return multi_dot(factors)


@exact("linear", on="autograd")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | Defer:
    """x @ weight.T + bias, in any layout. Each gradient is one exact sum too."""
    if not _is_ordinary(x, weight) or weight.ndim > 2:
        return Defer()
    if bias is None:
        return x.matmul(weight.t())
    if x.ndim == 2 == weight.ndim:
        return torch.addmm(bias, x, weight.t())
    shape = x.shape[:-1] + weight.shape[:-1]
    weight = weight if weight.ndim == 2 else weight[None]
    if bias.ndim >= 2 or len(shape) < x.ndim:
        bias = bias.expand(shape).reshape(math.prod(x.shape[:-1]), len(weight))
    return _reshaped(torch.addmm(bias, _rows(x), weight.t()), shape)


@exact("linear")
def linear_without_graph(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """x @ weight.T + bias, in any layout. Each gradient is one exact sum too."""
    dtype = x.dtype
    if not x.ndim or weight.ndim != 2 or weight.dtype is not dtype or not dtype.is_floating_point:
        return linear(x, weight, bias)
    if bias is not None and (bias.dtype is not dtype or bias.ndim != 1):
        return linear(x, weight, bias)
    if x.ndim > 1:
        return sums.matmul(x, weight.t(), bias=bias)
    require(x.shape == weight.shape[1:], "the input does not fit the weight")
    return sums.dot(weight, x, (1,), bias=bias)


@exact("linalg_vecdot", on="autograd")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor | Defer:
    """sum(conj(x) * y) along a dimension, for a batch as for a single pair."""
    if is_integral(x.dtype) or x.dtype is not y.dtype or max(x.ndim, y.ndim) == 0:
        return Defer()
    shape = broadcast_shape(x.shape, y.shape)
    x, y = (_with_rank(t, len(shape)).movedim(dim, -1) for t in (x.conj(), y))
    if x.shape[-1] != y.shape[-1]:
        x, y = (t.expand(*t.shape[:-1], shape[dim]) for t in (x, y))
    product = x.unsqueeze(-2) @ y.unsqueeze(-1)
    return _reshaped(product, product.shape[:-2])


@exact("tensordot", on="autograd")
def tensordot(a: Tensor, b: Tensor, a_dims: list[int], b_dims: list[int]) -> Tensor | Defer:
    """The sum of products over the paired dimensions, in any layout."""
    if not (a_dims and _is_ordinary(a, b)):
        return Defer()
    sizes = [max(m, n) if min(m, n) else 0 for m, n in _paired_sizes(a, b, a_dims, b_dims)]
    last = list(range(-len(sizes), 0))
    a, b = a.movedim(a_dims, last), b.movedim(b_dims, last)
    kept_a, kept_b = a.shape[: -len(sizes)], b.shape[: -len(sizes)]
    a = a.expand(*kept_a, *sizes).reshape(math.prod(kept_a), math.prod(sizes))
    b = b.expand(*kept_b, *sizes).reshape(math.prod(kept_b), math.prod(sizes))
    return _reshaped(torch.mm(a, b.t()), kept_a + kept_b)


@formula("einsum", on="autograd")
def einsum(
    equation: str, operands: list[Tensor], *, path: list[int] | None = None
) -> Tensor | Defer:
    """Exact products of pairs, from left to right; a label that only one of a pair has is summed
    first. A sum of one term is still a sum, and so never an exact -0.
    """
    if len(operands) <= 2 and all(1 not in x.shape or is_integral(x.dtype) for x in operands):
        return Defer()
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    require(len(terms) == len(operands), "expected subscripts for each operand")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    if len(operands) > 2:
        return _pair_by_pair(terms, operands, output)
    positions: dict[object, list[tuple[int, int]]] = collections.defaultdict(list)
    for i, (labels, x) in enumerate(zip(terms, operands, strict=True)):
        head, _, tail = labels.partition("...")
        unnamed = range(len(head) + len(tail) - x.ndim, 0)  # broadcasting counts from the end
        for dim, label in enumerate([*head, *unnamed, *tail]):
            positions[label].append((i, dim))
    for label, found in positions.items():
        is_kept = (label if isinstance(label, str) else "...") in output
        if not is_kept and all(operands[i].shape[dim] == 1 for i, dim in found):
            # PyTorch would only multiply. A term of zero makes it add.
            padded = list(operands)
            for i, dim in found:
                padded[i] = torch.cat([padded[i], torch.zeros_like(padded[i])], dim)
            return torch.einsum(equation, padded)
    return Defer()


def _pair_by_pair(terms: list[str], operands: list[Tensor], output: str) -> Tensor:
    labels, result = terms[0], operands[0]
    for i in range(1, len(terms) - 1):
        later = "".join([*terms[i + 1 :], output])
        kept = "".join(c for c in dict.fromkeys(labels + terms[i]) if c != "." and c in later)
        result = torch.einsum(f"{labels},{terms[i]}->...{kept}", result, operands[i])
        labels = f"...{kept}"
    return torch.einsum(f"{labels},{terms[-1]}->{output}", result, operands[-1])


def _paired_sizes(a: Tensor, b: Tensor, a_dims: list[int], b_dims: list[int]) -> Any:
    return zip((a.shape[d] for d in a_dims), (b.shape[d] for d in b_dims), strict=True)
