"""Exact sums of quotients with unlike denominators, which the gradients of means are."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from samebits.primitives import sums
from samebits.primitives.dtypes import round_number
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, fma

LARGEST_DENOMINATOR = 2**53  # float64 holds every integer up to here


def zeros_along(source: Tensor, dim: int, count: int) -> Tensor:
    """Zeros that take no memory, shaped as `source` but for `count` slices along `dim`."""
    shape = list(source.shape)
    shape[dim] = count
    return source.new_zeros(()).expand(shape)


def multipliers(common: int, denominators: Tensor) -> Tensor:
    """common / denominators, which are whole numbers, in the narrowest dtype that holds them."""
    return cast(common // denominators, torch.float32 if common <= 2**24 else torch.float64)


def scatter_quotients(
    count: int,
    index: Tensor,
    source: Tensor,
    rows: Tensor,
    denominators: Tensor,
) -> Tensor:
    """Row d of `count` is the sum of source[rows[i]] / denominators[i] where index[i] == d."""
    base = zeros_along(source, 0, count)
    common = math.lcm(*denominators.unique().tolist())
    if common <= LARGEST_DENOMINATOR:
        weights, divisor = multipliers(common, denominators), index.new_full((), common)
        return sums.scatter_total(
            base, 0, index, source, rows=rows, weights=weights, divisor=divisor.expand(count)
        )

    finite = torch.where(source.isfinite(), source, 0)
    stacked = torch.cat([source, finite, torch.where(finite < 0, -finite, finite)])
    stacked_rows = torch.cat([rows + k * len(source) for k in range(3)])
    head, tail, radius = _reciprocal(cast(denominators, torch.float64))
    low, high = (
        sums.scatter_total(
            base, 0, index.repeat(3), stacked, rows=stacked_rows, weights=torch.cat([head, tail, r])
        )
        for r in (-radius, radius)
    )
    is_zero_or_tiny = (low == 0) & ((1 / low > 0) != (1 / high > 0))
    undecided = (low < high) | is_zero_or_tiny
    for d in undecided.any(1).nonzero()[:, 0].tolist():
        entries, columns = index == d, undecided[d].nonzero()[:, 0]
        terms, sizes = source[rows[entries]][:, columns], denominators[entries].tolist()
        settled = [_settle(column, sizes, source.dtype) for column in terms.T.tolist()]
        low[d, columns] = source.new_tensor(settled)
    return low


@Formula
def _reciprocal(n: Value) -> tuple[Value, Value, Value]:
    """1 / n lies within `radius` of head + tail.

    rest = 1 - head * n is exact and at most 2^-53, so 1 / n = head + rest / n. The tail rounds
    rest / n, and errs by at most 2^-53 of itself.
    """
    head = 1 / n
    tail = fma(-head, n, 1) / n
    return head, tail, abs(tail) * float.fromhex("0x1p-52")


def _settle(terms: list[float], denominators: list[int], dtype: torch.dtype) -> float:
    total = sum((Fraction(t) / n for t, n in zip(terms, denominators, strict=True)), Fraction())
    # Every float and every midpoint of two is a multiple of 2^-1075. An odd multiple of 2^-1077
    # between the same two such multiples as the total rounds as the total does.
    whole, rest = divmod(abs(total.numerator) << 1076, total.denominator)
    size = round_number(Fraction(2 * whole + bool(rest), 1 << 1077), dtype)  # type: ignore[arg-type]
    return -size if total < 0 else size
