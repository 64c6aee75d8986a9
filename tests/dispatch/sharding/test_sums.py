"""The bounds of sums over ranks, on one rank's terms. test_dtensor.py has the exchanges."""

from fractions import Fraction

import pytest
import torch

from samebits.dispatch.sharding import sums
from samebits.dispatch.sharding.peers import Peers
from support.oracles.oracle import assert_same_bits

pytestmark = pytest.mark.usefixtures("on")

F32, F64 = torch.float32, torch.float64
ALMOST = 1 - 2.0**-10


def assert_encloses(terms, dtype, a, b):
    """For outputs that are all the dot product of two vectors."""
    exact = sum(Fraction(x) * Fraction(y) for x, y in zip(a.tolist(), b.tolist(), strict=True))
    parts, radii = terms.estimate(dtype)
    for column, radius in zip(parts.T.tolist(), radii.tolist(), strict=True):
        assert 0 < abs(exact - sum(map(Fraction, column))) <= radius


@pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [
        (F32, [1, ALMOST * 2.0**-53], [1, 1]),
        (F64, [1, 2.0**-60, ALMOST * 2.0**-113], [1, 1, 1]),
        (F64, [2.0**-600], [2.0**-600]),
    ],
)
def test_a_radius_covers_what_a_rounding_drops(dtype, a, b):
    a, b = (torch.tensor(x, dtype=dtype) for x in (a, b))
    assert_encloses(sums.Terms(a, b, [0]), dtype, a, b)


@pytest.mark.parametrize("panel", [1, 512])
def test_a_radius_covers_a_product_whose_errors_point_one_way(monkeypatch, panel):
    """After 1, an addition loses each square. With equal factors the norms hide nothing."""
    monkeypatch.setattr(sums, "_PANEL", panel)
    x = torch.tensor([1] + [1.4 * 2.0**-27] * 199)
    rows = x.repeat(16, 1)
    assert_encloses(sums.MatrixTerms(rows, rows.T), F32, x, x)


def total(a, b, finish):
    alone = Peers(None, (), str, a.device)
    return sums.total(alone, sums.Terms(a, b, [0]), finish)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_round_leaves_a_tie_to_the_next(sign):
    x = torch.tensor([1, 2.0**-24, sign * 2.0**-100])
    assert_same_bits(total(x, None, sums.Finish(F32)), torch.tensor(1 + (sign > 0) * 2.0**-23))


def test_a_round_leaves_a_root_beside_a_tie():
    """With no radius, only the roundings of the test itself could decide it wrongly."""
    parts = torch.tensor([[(1 + 2.0**-24) ** 2], [2.0**-100]], dtype=F64)
    finish = sums.Finish(F32, root=True)
    assert finish.of_interval(parts, parts[:1] * 0).view(torch.int32).item() == -1
    assert_same_bits(finish.of_parts(parts), torch.tensor([1 + 2.0**-23]))


def test_a_round_keeps_parts_that_no_double_holds():
    tiny, huge = (torch.full((2,), x, dtype=F64) for x in (2.0**-600, torch.finfo(F64).max))
    scaled = total(tiny, tiny, sums.Finish(F64, alpha=2.0**1000))
    assert_same_bits(scaled, torch.tensor(2.0**-199, dtype=F64))
    assert_same_bits(total(huge, None, sums.Finish(F64, divisor=2)), huge[0])
