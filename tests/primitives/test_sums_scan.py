import functools
import math

import pytest
import torch

from samebits.primitives import cpu, sums
from support.oracles import oracle
from support.oracles.exact_sums import KINDS, groups, threads, values
from support.oracles.oracle import F32, FLOATS, assert_same_bits


def running_total(x, dim, dtype):
    lines, shape = groups(x, [dim])
    totals = []
    for line in lines:
        total = 0
        for value in line:
            total = oracle.exact_sum([(total,), (value,)])
            totals.append(total)
    return oracle.tensor(totals, dtype, [*shape, x.shape[dim]]).movedim(-1, dim)


@functools.cache
def cases(kind, dtype):
    found = []
    for seed, (shape, dim) in enumerate(
        [((150,), 0), ((5, 67), -1), ((11, 70), 0), ((2, 9, 3), 1)]
    ):
        x = values(kind, seed, *shape, dtype=dtype)
        found += [(x, dim, to, running_total(x, dim, to)) for to in {dtype, FLOATS[seed]}]
    return found


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_every_partial_sum_is_exact(tier, kind, dtype):
    for x, dim, to, want in cases(kind, dtype):
        assert_same_bits(sums.running_total(x, dim, dtype=to), want)
        assert_same_bits(sums.running_total(oracle.scattered(x), dim, dtype=to), want)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("shape", [(100_001,), (301, 301)])
def test_long_scans_of_integers(tier, shape, count):
    x = (oracle.data(0, *shape, exp=20) + 2**19).long()
    with threads(count):
        for dim in range(x.ndim):
            assert_same_bits(sums.running_total(x.float(), dim), x.cumsum(dim).double().float())


def test_a_scan_that_stays_in_the_last_tier_finishes(kernels):
    """Quadratic time would take 10^10 steps."""
    x = torch.zeros(150_000)
    x[:6] = torch.tensor([2.0**120, 1, 2.0**-120, -(2.0**120), -1, 0])
    cpu.native.take_tier_counts()
    assert (sums.running_total(x, 0)[4:] == 2.0**-120).all()
    assert cpu.native.take_tier_counts()[2] > 149_000


def test_shapes_and_bad_input():
    assert_same_bits(sums.running_total(torch.tensor(-0.0), -1), torch.tensor(0.0))
    assert sums.running_total(torch.zeros(0, 3), 0).shape == (0, 3)
    assert sums.running_total(torch.tensor(math.inf).expand(3), 0, dtype=F32).isinf().all()
    with pytest.raises(IndexError):
        sums.running_total(torch.zeros(3), 1)
