import math

import pytest
import torch

from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import row_mean, row_sum
from support.oracles.oracle import F32, assert_same_bits, data, exact_sum, tensor


def hard_rows(length):
    """Ordinary rows, then ties, near ties, cancellation, underflow, overflow and special values."""
    tie = [1.0, 2.0**-24]
    starts = [tie, [*tie, 2.0**-90], [*tie, -(2.0**-90)], [2.0**60, 1.0, -(2.0**60)], [-0.0]]
    starts += [[1.0, -1.0], [-(2.0**-149)], [3e38, 3e38, -3e38], [math.inf, 1.0], [math.nan]]
    rows = torch.tensor([row + [0.0] * (length - len(row)) for row in starts])
    return torch.cat([data(1, 4, length, spread=30), rows, rows.flip(1)])


@pytest.mark.parametrize("length", [5, 32, 77, 300])
def test_row_sums_are_exact(length, kernels):
    a = hard_rows(length)
    b = data(2, *a.shape).sign()
    got = Formula(lambda a, b: (row_sum(a), row_mean(a), row_mean(a, a), row_sum(a, b)))(
        a, b, dim=1
    )
    for sums, factors, divisor in zip(
        got, ([a], [a], [a, a], [a, b]), (1, length, length, 1), strict=True
    ):
        rows = zip(*(x.tolist() for x in factors), strict=True)
        want = [exact_sum(zip(*row, strict=True)) / divisor for row in rows]
        assert_same_bits(sums[:, 0], tensor(want, F32))
