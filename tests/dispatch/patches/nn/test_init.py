import math

import pytest
import torch
from torch.nn.init import trunc_normal_  # by name, before samebits is on

from support.oracles.oracle import F64, assert_same_bits

pytestmark = pytest.mark.usefixtures("on")


def seeded():
    return torch.Generator().manual_seed(1)


def first_accepted(rounds):
    """Each round has a proposal and a verdict for every element."""
    found = [None] * 40
    while None in found:
        pairs = zip(found, *next(rounds), strict=True)
        found = [new if old is None and is_accepted else old for old, new, is_accepted in pairs]
    return torch.tensor(found, dtype=F64)


def check(rounds, *args):
    ours, reference = seeded(), seeded()
    x = torch.empty(40, dtype=F64, requires_grad=True)
    assert trunc_normal_(x, *args, generator=ours) is x
    assert_same_bits(x, first_accepted(rounds(reference)))
    assert torch.equal(ours.get_state(), reference.get_state())


def test_a_wide_interval_takes_the_first_normal_inside_it():
    def rounds(generator):
        while True:
            values = torch.empty(40, dtype=F64).normal_(0.1, 2, generator=generator).tolist()
            yield values, [-1 <= v <= 1.5 for v in values]

    check(rounds, 0.1, 2, -1, 1.5)


def test_a_narrow_interval_takes_uniform_proposals():
    def rounds(generator):
        while True:
            values = torch.empty(40, dtype=F64).uniform_(1, 2.5, generator=generator).tolist()
            tests = torch.rand(40, dtype=F64, generator=generator).tolist()
            yield (
                values,
                [u <= math.exp((1 - v * v) / 2) for u, v in zip(tests, values, strict=True)],
            )

    check(rounds, 0, 1, 1, 2.5)


def test_edges():
    assert trunc_normal_(torch.empty(3, device="meta")).is_meta
    assert trunc_normal_(torch.empty(0, 3)).shape == (0, 3)
    with pytest.warns(UserWarning, match="more than 2 std") as caught:
        assert trunc_normal_(torch.empty(50), 0, 1, 3, 4).min() >= 3
    assert caught[0].filename == __file__
