"""Determinants, from the pivots of Gaussian elimination."""

import torch
from torch import Tensor

from samebits.ops.define.declare import formula
from samebits.ops.linalg import field, lu
from samebits.ops.linalg.arguments import require_square
from samebits.ops.linalg.field import by_columns, by_rows, diagonal
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, exp2, floor, log, maximum, minimum, row_sum

_sum = Formula(row_sum)
_sum_of_logs = Formula(lambda size: row_sum(log(size)))


@Formula
def _times_power_of_two(x: Value, exponent: Value) -> Value:
    """x * 2^exponent, in two finite factors. The first product is exact unless the second is 0."""
    exponent = maximum(minimum(exponent, 2046), -2044)
    half = floor(exponent / 2)
    return x * exp2(half) * exp2(exponent - half) + 0


def _scaled_product(factors: Tensor) -> tuple[Tensor, Tensor]:
    """(m, e) such that m * 2^e is the product along the last dimension, which is kept.

    Neighbours are multiplied in pairs, after a scaling that rules out overflow and underflow.
    """
    exponents = []
    while True:
        scale = field.binade(field.larger_part(factors))
        factors = field.divide(factors, scale)
        exponents.append(field.exponent(scale))
        if factors.shape[-1] == 1:
            return factors, _sum(torch.cat(exponents, -1), dtype=torch.float64, dim=-1)
        paired = factors.shape[-1] // 2 * 2
        products = field.multiply(factors[..., 0:paired:2], factors[..., 1:paired:2])
        factors = torch.cat((products, factors[..., paired:]), -1)


def _signed_pivots(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Numbers whose product is the determinant, and the factors."""
    require_square(a)
    factors, pivots, _ = lu.factor(a)
    values = diagonal(factors)
    values = torch.where(pivots == field.counting(a, a.shape[-1]) + 1, values, -values)
    if not a.shape[-1]:
        values = values.new_ones((*a.shape[:-2], 1))
    return values, by_columns(factors, a.dtype), pivots


@formula("_linalg_det")
def det(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The product of the pivots of LU in float64, pairwise, with the exponents kept apart."""
    values, factors, pivots = _signed_pivots(a)
    mantissa, exponent = _scaled_product(values)
    if a.is_complex():
        parts = [_times_power_of_two(part, exponent) for part in field.parts(mantissa)]
        result = torch.complex(*parts)
    else:
        result = _times_power_of_two(mantissa, exponent)
    return by_rows(result.squeeze(-1), a.dtype), factors, pivots


@formula("_linalg_slogdet")
def slogdet(a: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The determinant's sign, and the exact sum of log|pivot| over the pivots of LU, in float64."""
    values, factors, pivots = _signed_pivots(a)
    mantissa = _scaled_product(values)[0].squeeze(-1)
    sign = torch.sgn(mantissa)
    size = _sum_of_logs(torch.abs(values), dim=-1).squeeze(-1)
    return by_rows(sign, a.dtype), by_rows(size, a.dtype.to_real()), factors, pivots
