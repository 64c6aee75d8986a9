import itertools
import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F

import samebits
from samebits.ops.reductions.quotients import scatter_quotients
from support.oracles.oracle import (
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    fractions,
    scattered,
    tensor,
)

INDICES = [3, 0, 3, 1, 3, 4, 1, 1, 0, 3, 4]
OFFSETS = [0, 3, 3, 4, 11]


def combined(rows, terms, count):
    """Row d is the sum of factor * rows[i] over the terms (d, i, factor)."""
    values, totals = [fractions(row) for row in rows], [[0] * rows.shape[1] for _ in range(count)]
    for d, i, factor in terms:
        totals[d] = [t + factor * v for t, v in zip(totals[d], values[i], strict=True)]
    return tensor(itertools.chain(*totals), rows.dtype, (count, rows.shape[1]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("padding", "by_frequency"), [(None, False), (1, True)])
def test_the_gradient_is_exact(on, dtype, padding, by_frequency):
    weight, grad = (
        data(0, 6, 9, dtype=dtype).requires_grad_(),
        data(1, 11, 9, dtype=dtype, spread=9),
    )
    terms = [
        (row, i, Fraction(1, INDICES.count(row) if by_frequency else 1))
        for i, row in enumerate(INDICES)
        if row != padding
    ]
    y = F.embedding(torch.tensor(INDICES).int(), weight, padding, None, 2, by_frequency)
    y.backward(scattered(grad))
    assert_same_bits(weight.grad, combined(grad, terms, 6))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("padding", "by_frequency"), [(None, False), (1, True)])
@pytest.mark.parametrize("mode", ["sum", "weighted", "mean"])
def test_bags_and_their_gradients_are_exact(on, dtype, padding, by_frequency, mode):
    weight, grad, scales = (
        data(n, *s, dtype=dtype, spread=6) for n, s in enumerate([(6, 9), (4, 9), (11,)])
    )
    terms, of_scales = [], [0] * 11
    for bag, (start, end) in enumerate(itertools.pairwise(OFFSETS)):
        members = [i for i in range(start, end) if INDICES[i] != padding]
        for i in members:
            factors = {
                "sum": 1,
                "weighted": fractions(scales)[i],
                "mean": Fraction(1, len(members)),
            }
            terms.append((bag, INDICES[i], Fraction(factors[mode])))
            pairs = zip(fractions(grad[bag]), fractions(weight[INDICES[i]]), strict=True)
            of_scales[i] = sum(a * b for a, b in pairs)
    y = F.embedding_bag(
        torch.tensor(INDICES),
        weight.requires_grad_(),
        torch.tensor(OFFSETS),
        scale_grad_by_freq=by_frequency,
        mode="mean" if mode == "mean" else "sum",
        per_sample_weights=scales.requires_grad_() if mode == "weighted" else None,
        include_last_offset=True,
        padding_idx=padding,
    )
    y.backward(grad)
    assert_same_bits(y, combined(weight, terms, 4))
    back = [(row, bag, f / (INDICES.count(row) if by_frequency else 1)) for bag, row, f in terms]
    assert_same_bits(weight.grad, combined(grad, back, 6))
    if mode == "weighted":
        assert_same_bits(scales.grad, tensor(of_scales, dtype))


def test_a_bags_maximum_is_its_first_and_nan_wins(on):
    weight = torch.tensor([[1, -0.0, 5], [1, 0, math.nan], [0, 0, math.nan]], requires_grad=True)
    y = F.embedding_bag(torch.tensor([0, 1, 2]), weight, torch.tensor([0, 0]), mode="max")
    y.backward(torch.ones(2, 3))
    assert_same_bits(y, torch.tensor([[0, 0, 0], [1, -0.0, math.nan]]))
    assert weight.grad.tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_sparse_gradients_of_bags(on, mode):
    def gradient(sparse):
        weight = torch.ones(6, 2, requires_grad=True)
        y = F.embedding_bag(
            torch.tensor(INDICES), weight, torch.tensor(OFFSETS), mode=mode, sparse=sparse
        )
        y.backward(torch.full_like(y, 21))
        return weight.grad

    assert_same_bits(gradient(True).to_dense(), gradient(False))


@pytest.mark.parametrize("dtype", FLOATS)
def test_quotients_without_a_small_common_denominator(on, dtype):
    sizes = [3, 6, 3, *range(1000, 1020)]
    source = data(0, len(sizes), 4, dtype=dtype, spread=4)
    eps = torch.finfo(dtype).eps
    source[:3, :2] = torch.tensor([[1, 1], [-2, 4], [0, 1.5 * eps]], dtype=F64)  # zero, and a tie
    index = [0, 0, 0, *[1, 2] * 10]
    want = combined(source, [(d, i, Fraction(1, sizes[i])) for i, d in enumerate(index)], 4)
    source[3, 3] = want[1, 3] = math.inf
    rows = torch.arange(len(sizes))
    got = scatter_quotients(4, torch.tensor(index), source, rows, torch.tensor(sizes))
    assert_same_bits(got, want)


def test_quotients_that_cancel_though_their_reciprocals_are_rounded(on):
    """1/a + 1/b - (a + b)/(a b) is zero, whatever its estimate says."""
    pairs = [(a, a + 2) for a in range(3, 41, 2)]
    sizes = torch.tensor([size for a, b in pairs for size in (a, b, a * b)])
    source = torch.tensor([[term] for a, b in pairs for term in (1, 1, -a - b)], dtype=F32)
    rows = torch.arange(len(sizes))
    got = scatter_quotients(len(pairs), rows // 3, source, rows, sizes * (2**45 // sizes[-1] | 1))
    assert_same_bits(got, torch.zeros(len(pairs), 1))


def test_renormalisation_shortens_each_named_row_once(on):
    weight = torch.tensor([[3.0, 4.0], [0.3, 0.4], [6.0, 8.0]])
    want = weight.clone()
    want[0] = torch.tensor([3 * (2 / (5 + 1e-7)), 4 * (2 / (5 + 1e-7))], dtype=F32)
    F.embedding(torch.tensor([0, 1, 0]), weight, max_norm=2)
    assert_same_bits(weight, want)


@pytest.mark.parametrize(
    ("indices", "offsets"), [([0, 6], [0]), ([0, -1], [0]), ([0], [1]), ([0], [0, 2])]
)
def test_bad_bags(on, indices, offsets):
    with pytest.raises(RuntimeError) as caught:
        F.embedding_bag(torch.tensor(indices), torch.ones(6, 2), torch.tensor(offsets))
    assert not isinstance(caught.value, samebits.UnsupportedOpError)
