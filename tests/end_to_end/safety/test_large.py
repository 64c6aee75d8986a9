"""Positions past 2^31, and past 2^32 for views. Each test holds one tensor of 4.3 GB at most."""

import hashlib
from fractions import Fraction

import pytest
import torch

import samebits
from samebits.primitives import random
from support.oracles.oracle import BF16, F32, F64, assert_same_bits, data, rounded

pytestmark = pytest.mark.usefixtures("on")
large = pytest.mark.large

ROWS, WIDTH = 2**15 + 1, 2**16
COUNT = ROWS * WIDTH


def far_apart(x):
    """The same rows, 2^28 elements apart in memory, of which only their pages are ever touched."""
    strides = (2**28 + 1, 1)
    return torch.empty_strided(x.shape, strides, dtype=x.dtype).copy_(x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.sum(0),
        lambda x: x.var(1),
        lambda x: x.sum(),
        lambda x: x.cumsum(0),
        lambda x: x @ x.T,
        lambda x: x.T @ x,
        lambda x: x[:, :40].T[:2] @ x,
        lambda x: x.mul_(3).exp(),
        lambda x: x.softmax(0),
        lambda x: x.new_zeros(2, 70).index_add(0, torch.arange(9) % 2, x),
        lambda x: x.new_zeros(2).index_add(0, torch.arange(9) % 2, x[:, 0]),
        lambda x: x.uniform_(generator=torch.Generator().manual_seed(0)),
    ],
)
def test_offsets_past_two_to_the_31(call):
    x = data(0, 9, 70, dtype=BF16)
    assert_same_bits(call(far_apart(x)), call(x))


def test_draws_at_positions_past_two_to_the_32():
    def draw(start, count):
        starts = torch.tensor([start])
        return random.fill(
            torch.empty(count, dtype=torch.float64), 5, random.Distribution.UNIFORM, starts=starts
        )

    for edge in (2**31, 2**32, 2**34):
        assert_same_bits(draw(edge - 50, 100)[50:], draw(edge, 50))
        assert not torch.equal(draw(edge, 50), draw(0, 50))


@large
def test_sums_of_more_than_two_to_the_32_terms():
    row = data(0, WIDTH)
    x, exact = row.expand(2 * ROWS, WIDTH), sum(map(Fraction, row.tolist()))
    assert x.sum().item() == rounded(2 * ROWS * exact, F32)
    assert x.mean().item() == rounded(exact / WIDTH, F32)
    ones = torch.ones(1, dtype=F64).expand(2**31 + 3)
    assert (ones @ ones).item() == 2**31 + 3
    assert (ones.expand(2, -1).sum(1) == 2**31 + 3).all()


@large
def test_an_elementwise_result_and_its_sum_and_fingerprint():
    row = data(1, WIDTH, dtype=BF16)
    column = (torch.arange(ROWS) % 251).to(BF16)[:, None]
    x = (column + row).mul_(3)
    for i in (0, ROWS // 2, ROWS - 2, ROWS - 1):
        assert_same_bits(x[i], (column[i] + row) * 3)
    counts = torch.bincount(torch.arange(ROWS) % 251)
    sums = [sum(map(Fraction, part.double().sum(0, keepdim=True).tolist())) for part in x[:251]]
    total = sum(count * part for count, part in zip(counts.tolist(), sums, strict=True))
    assert x.sum(dtype=F32).item() == rounded(total, F32)
    header = f"bfloat16[{ROWS},{WIDTH}]"
    digest = hashlib.sha256(f"tensor:{len(header)}:{header}".encode())
    for part in x.view(torch.int16).split(1024):
        digest.update(part.numpy())
    assert samebits.fingerprint(x) == digest.hexdigest()


@large
def test_a_draw():
    x = random.fill(torch.empty(COUNT, dtype=torch.bool), 7, random.Distribution.BERNOULLI, 0.5)
    for start in (0, 2**31 - 500, COUNT - 1000):
        part, starts = torch.empty(1000, dtype=torch.bool), torch.tensor([start])
        random.fill(part, 7, random.Distribution.BERNOULLI, 0.5, starts=starts)
        assert torch.equal(x[start : start + 1000], part)


@large
def test_a_scan():
    totals = torch.ones(1, dtype=BF16).expand(2**31 + 2**23 + 9).cumsum(0)
    for i in (0, 2**31 - 1, 2**31 + 2**23 - 1, 2**31 + 2**23, len(totals) - 1):
        assert totals[i].item() == rounded(i + 1, BF16)


@large
def test_a_scatter():
    index = torch.tensor([COUNT - 1, 2**31, 5, COUNT - 1])
    base = torch.ones(1, dtype=BF16).expand(COUNT)
    x = base.index_add(0, index, torch.tensor([1, 2, 3, 4], dtype=BF16))
    assert x[[4, 5, 2**31 - 1, 2**31, COUNT - 2, COUNT - 1]].tolist() == [1, 4, 1, 3, 1, 6]


@large
def test_a_product():
    a, b = data(2, ROWS, 1, dtype=BF16), data(3, 1, WIDTH, dtype=BF16)
    x = a @ b
    for i in (0, ROWS // 2, ROWS - 2, ROWS - 1):
        assert_same_bits(x[i], a[i] * b[0] + 0)
