"""Exact products of real and complex matrices alike."""

import torch
from torch import Tensor

from samebits.primitives import sums


def pairs(x: Tensor) -> Tensor:
    """The real and imaginary parts of a complex tensor, along a new last dimension."""
    return torch.view_as_real(x.resolve_conj().resolve_neg())


def product(
    a: Tensor, b: Tensor, bias: Tensor | None = None, alpha: float = 1.0, beta: float = 1.0
) -> Tensor:
    """alpha * a @ b + beta * bias, each real or imaginary part one exact sum.

    The operands are all real or all complex.
    """
    if not a.is_complex():
        return sums.matmul(a, b, bias=bias, alpha=alpha, beta=beta)
    if a.numel() < b.numel():  # only the second factor is doubled in size
        return product(b.mT, a.mT, None if bias is None else bias.mT, alpha, beta).mT
    plain = pairs(b)
    times_i = torch.stack((-plain[..., 1], plain[..., 0]), -1)
    embedded = torch.stack((plain, times_i), -3).flatten(-2).flatten(-3, -2)
    if bias is not None:
        bias = pairs(bias).flatten(-2)
    result = sums.matmul(pairs(a).flatten(-2), embedded, bias=bias, alpha=alpha, beta=beta)
    return torch.view_as_complex(result.view(*result.shape[:-1], b.shape[-1], 2))
