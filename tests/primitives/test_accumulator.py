import math
from fractions import Fraction

import pytest
import torch

from samebits.primitives.accumulator import Accumulator, column_totals
from support.oracles import oracle


def held(accumulator):
    totals = [sum(map(Fraction, column)) for column in torch.stack(accumulator.planes).T.tolist()]
    for place, value in zip(*(x.tolist() for x in accumulator.leftovers()), strict=True):
        totals[place] += Fraction(value)
    return totals


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("spread", [0, 40, 3000])
def test_nothing_is_lost(dtype, spread, kernels):
    rows = oracle.data(1, 531, 9, dtype=dtype, exp=oracle.FORMATS[dtype][2], spread=spread).T
    accumulator = Accumulator(534)
    for row in rows:
        accumulator.add(row, 3)
    assert held(accumulator) == [0] * 3 + [sum(oracle.fractions(column)) for column in rows.T]


@pytest.mark.parametrize(("dtype", "planes"), [(oracle.F32, 1), (oracle.BF16, 1), (oracle.F64, 2)])
def test_usual_terms_need_no_further_plane(dtype, planes):
    accumulator = Accumulator(40000)
    for seed in range(16):
        accumulator.add(oracle.data(seed, 40000, dtype=dtype, spread=16))
    assert len(accumulator.planes) == planes
    assert len(accumulator.leftovers()[0]) <= 40000 / 16


def test_terms_must_fit():
    with pytest.raises(RuntimeError, match="outside"):
        Accumulator(4).add(torch.ones(3), 2)


@pytest.mark.parametrize("dtype", [oracle.F32, oracle.BF16, oracle.F16])
@pytest.mark.parametrize("divisor", [1, 3, 7, 1023, 2**28 - 1, 2**40 + 1])
def test_columns_round_once_beside_midpoints(dtype, divisor, kernels):
    bits, tiniest, _ = oracle.FORMATS[dtype]
    midpoints = [(2**bits + k) * 2.0**-bits for k in range(1, 200, 2)] + [2.0 ** (tiniest - 1)]
    sums = [math.nextafter(m * divisor, to) for m in midpoints for to in (0, m * divisor, math.inf)]
    for rest in ([], [0.0], [2.0**-90], [math.inf]):
        columns = [[sign * x, *rest] for x in (*sums, 0.0) for sign in (1, -1)]
        want = (oracle.exact_sum((x,) for x in column) / divisor for column in columns)
        got = column_totals(torch.tensor(columns, dtype=oracle.F64).T, divisor, dtype)
        oracle.assert_same_bits(got, oracle.tensor(want, dtype))
