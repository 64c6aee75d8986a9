import math

import pytest
import torch

from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import row_max, row_mean, row_sum
from support.oracles.oracle import BF16, F32, F64, assert_same_bits, data, exact_sum, tensor


def hard_rows(length):
    """Ordinary rows, then ties, near ties, cancellation, underflow, overflow and special values."""
    tie = [1.0, 2.0**-24]
    starts = [tie, [*tie, 2.0**-90], [*tie, -(2.0**-90)], [2.0**60, 1.0, -(2.0**60)], [-0.0]]
    starts += [[1.0, -1.0], [-(2.0**-149)], [3e38, 3e38, -3e38], [math.inf, 1.0], [math.nan]]
    rows = torch.tensor([row + [0.0] * (length - len(row)) for row in starts])
    return torch.cat([data(1, 4, length, spread=30), rows, rows.flip(1)])


@pytest.mark.parametrize("in_columns", [False, True])
@pytest.mark.parametrize("length", [4, 5, 32, 77, 300])
def test_row_sums_are_exact(length, in_columns, kernels):
    a = hard_rows(length)
    a = a.T.contiguous().T if in_columns else a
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


def test_column_sums_whose_errors_point_one_way(kernels):
    """Each small term is lost, and together they carry the sum across a tie."""
    column = torch.tensor([1.0, 2.0**-24, -(2.0**-47), *[2.0**-53 - 2.0**-77] * 70])
    got = Formula(row_sum)(column[:, None].repeat(1, 16), dim=0)
    assert got.tolist() == [[1 + 2.0**-23] * 16]


@pytest.mark.parametrize("dtype", [F32, F64, BF16], ids=str)
@pytest.mark.parametrize("shape", [(3, 4, 531), (2, 21, 9), (1, 600, 35)], ids=str)
def test_columns_give_the_bits_of_rows(shape, dtype, kernels):
    x = data(3, *shape, dtype=dtype, spread=4)
    x[0, 0, :3], x[0, :, 4] = torch.tensor([math.nan, math.inf, -math.inf]), -0.0
    kernel = Formula(lambda x, y, z: ((x - row_max(x)) / row_sum(x, y) * z, row_mean(x + y)))
    for y in x.flip(0), x[0, :, :1], x[:, :1], x[0, 0, 8]:
        rows = [t.expand(shape).mT.contiguous() for t in (x, y)]
        for got, want in zip(kernel(x, y, 3, dim=1), kernel(*rows, 3, dim=2), strict=True):
            assert_same_bits(got, want.mT)


@pytest.mark.parametrize("shape", [(5, 3, 7), (3, 2, 300), (2, 0, 4), (0, 2, 4)])
def test_a_row_may_span_the_last_dimensions(kernels, shape):
    kernel = Formula(lambda x, w: (row_sum(x, w), (x - row_mean(x)) * w / row_max(x)))
    x, w = data(0, *shape), data(1, shape[1], 1)
    got = kernel(x, w, dim=(-2, -1))
    want = kernel(x.flatten(1), w.expand(shape[1:]).flatten(), dim=-1)
    assert_same_bits(got[0], want[0][..., None])
    assert_same_bits(got[1], want[1].view(shape))
    with pytest.raises(RuntimeError, match="last dimensions"):
        kernel(x, w, dim=(-3, -1))
