"""Matrix products of complex tensors. Each real or imaginary part is one exact sum."""

import torch
from torch import Tensor

from samebits.ops.complex.parts import Complex, complex_pointwise
from samebits.ops.define.declare import exact, formula, require
from samebits.ops.linalg.field import pairs, product
from samebits.primitives import sums
from samebits.primitives.dtypes import scalar

# The ops for real tensors have checked the factors' ranks and dtypes before these are called.


def _product(
    a: Tensor, b: Tensor, bias: Tensor | None = None, alpha: float = 1.0, beta: float = 1.0
) -> Tensor:
    require(a.dtype in (torch.complex64, torch.complex128), f"no complex product for {a.dtype}")
    require(a.shape[-1] == b.shape[-2], "the factors have incompatible shapes")
    return product(a, b, bias, alpha, beta).contiguous()


@exact("mm", "bmm", on="complex")
def mm(a: Tensor, b: Tensor) -> Tensor:
    """a @ b."""
    return _product(a, b)


@exact("mv", on="complex")
def mv(a: Tensor, x: Tensor) -> Tensor:
    """a @ x."""
    return _product(a, x[:, None]).squeeze(1)


_conjugate = complex_pointwise(Complex.conj, wide=False)
_over_i = complex_pointwise(Complex.over_i, wide=False)


@exact("dot", on="complex")
def dot(x: Tensor, y: Tensor) -> Tensor:
    """sum(x * y)."""
    return vdot(_conjugate(x), y)


@exact("vdot", on="complex")
def vdot(x: Tensor, y: Tensor) -> Tensor:
    """sum(conj(x) * y)."""
    require(x.dtype in (torch.complex64, torch.complex128), f"no complex product for {x.dtype}")
    require(x.shape == y.shape, "the factors have incompatible shapes")
    # The real part is the dot product of the pairs, and the imaginary one is that of y / i.
    parts = [sums.dot(pairs(x), pairs(z), (0, 1)) for z in (y, _over_i(y))]
    return torch.complex(*parts)


@formula("addmm", "baddbmm", on="complex")
def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    """beta * bias + alpha * a @ b, exact if alpha and beta are real. If not, a @ b is first rounded
    to complex128."""
    require(bias.dtype is a.dtype and a.is_complex(), "expected complex tensors of one dtype")
    bias, part = bias.expand(*a.shape[:-1], b.shape[-1]), a.dtype.to_real()
    p, q, r, s = (scalar(x, part) for x in (alpha.real, alpha.imag, beta.real, beta.imag))
    if q == 0 == s:
        return _product(a, b, bias, p, r)
    terms = pairs(_product(a.to(torch.complex128), b.to(torch.complex128)))
    weights = [[p, q], [-q, p]]
    if r or s:
        terms, weights = torch.cat((terms, pairs(bias).double()), -1), [*weights, [r, s], [-s, r]]
    return torch.view_as_complex(sums.matmul(terms, terms.new_tensor(weights), dtype=part))


@formula("addbmm", on="complex")
def addbmm(bias: Tensor, a: Tensor, b: Tensor, **scalars: complex) -> Tensor:
    """As `addmm`, with one sum over the batch too."""
    require(a.shape[2] == b.shape[1], "the factors have incompatible shapes")
    return addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scalars)


@formula("addmv", on="complex")
def addmv(bias: Tensor, a: Tensor, x: Tensor, **scalars: complex) -> Tensor:
    """As `addmm`."""
    return addmm(bias.expand(len(a))[:, None], a, x[:, None], **scalars).squeeze(1)
