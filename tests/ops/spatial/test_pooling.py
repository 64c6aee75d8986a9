"""Stock's float64 Jacobians tell which places each window holds; fractions do the arithmetic."""

import functools
import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F

import samebits
from support.oracles.oracle import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    fractions,
    scattered,
    tensor,
)

P = functools.partial
RATIONAL = [
    (P(F.avg_pool1d, kernel_size=3, stride=2, padding=1, ceil_mode=True), (2, 3, 8)),
    (P(F.avg_pool1d, kernel_size=91, stride=1, padding=45, count_include_pad=False), (1, 2, 70)),
    (P(F.avg_pool2d, kernel_size=2), (1, 2, 5, 6)),
    (P(F.avg_pool2d, kernel_size=3, stride=1, padding=1, count_include_pad=False), (2, 2, 4, 5)),
    (P(F.avg_pool2d, kernel_size=(2, 3), stride=(3, 2), divisor_override=-7), (2, 6, 7)),
    (P(F.avg_pool3d, kernel_size=3, stride=2, padding=1, ceil_mode=True), (1, 2, 3, 4, 4)),
    (P(F.adaptive_avg_pool2d, output_size=1), (2, 2, 3, 7)),
    (P(F.adaptive_avg_pool2d, output_size=(3, 7)), (1, 9, 5, 4)),
    (P(F.adaptive_avg_pool3d, output_size=(2, 1, 3)), (1, 2, 3, 3, 5)),
    (P(F.interpolate, size=(2, 3), mode="area"), (1, 2, 6, 6)),
    (P(F.interpolate, scale_factor=3), (1, 2, 3, 2)),
    (P(F.interpolate, size=(7, 2), mode="nearest-exact"), (1, 2, 3, 5)),
    (P(F.pad, pad=(2, 3, 1, 2), mode="reflect"), (1, 2, 3, 4)),
    (P(F.pad, pad=(3, -1), mode="reflect"), (2, 6)),
    (P(F.pad, pad=(4, 1, 0, 2, 1, 1), mode="replicate"), (1, 1, 2, 2, 3)),
    (P(F.pad, pad=(-1, 3, 2, 0), mode="replicate"), (2, 3, 4)),
    (P(F.fold, output_size=(4, 5), kernel_size=(2, 3), padding=1, stride=(1, 2)), (1, 12, 15)),
    (P(F.unfold, kernel_size=2, dilation=(1, 2), padding=1), (1, 2, 3, 4)),
]


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def applied(matrix, x, shape):
    values = fractions(x)
    totals = [
        sum(Fraction(w).limit_denominator(1000) * v for w, v in zip(row, values, strict=True) if w)
        for row in matrix.tolist()
    ]
    return tensor(totals, x.dtype, shape)


@pytest.mark.parametrize(("op", "shape"), RATIONAL)
def test_rational_maps_and_their_gradients_are_exact(beside_stock, op, shape):
    zeros = torch.zeros(shape, dtype=F64)
    out_shape = op(zeros).shape
    matrix = torch.autograd.functional.jacobian(op, zeros).view(-1, zeros.numel())
    for dtype in FLOATS:
        x, grad = data(0, *shape, dtype=dtype, spread=6), data(1, *out_shape, dtype=dtype, spread=6)
        want, want_grad = applied(matrix, x, out_shape), applied(matrix.T, grad, shape)
        for layout in (torch.clone, scattered, channels_last):
            with samebits.enabled():
                leaf = layout(x).requires_grad_()
                y = op(leaf)
                assert_same_bits(y, want)
                assert_same_bits(torch.autograd.grad(y, leaf, layout(grad))[0], want_grad)


MAXIMA = [
    (P(F.max_pool1d, kernel_size=3, stride=2, padding=1), (2, 3, 9)),
    (P(F.max_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True), (2, 19, 5, 6)),
    (P(F.max_pool2d, kernel_size=2, stride=1, dilation=2), (3, 5, 5)),
    (P(F.max_pool2d, kernel_size=2), (1, 3, 4, 5)),
    (P(F.max_pool2d, kernel_size=2, dilation=2), (1, 3, 7, 7)),
    (P(F.max_pool3d, kernel_size=2, stride=1, padding=1), (1, 19, 2, 3, 2)),
    (P(F.adaptive_max_pool2d, output_size=(2, 3)), (1, 19, 5, 4)),
    (P(F.adaptive_max_pool3d, output_size=2), (1, 19, 3, 3, 3)),
    (
        lambda x, **options: F.fractional_max_pool2d(
            x, 2, (3, 4), _random_samples=(data(2, 1, 3, 2, dtype=BF16).abs()).to(x), **options
        ),
        (1, 3, 6, 9),
    ),
    (
        lambda x, **options: F.fractional_max_pool3d(
            x, 2, (2, 1, 3), _random_samples=(data(2, 1, 2, 3, dtype=BF16).abs()).to(x), **options
        ),
        (1, 2, 5, 4, 7),
    ),
]


@pytest.mark.parametrize("choices", [[-0.0, 0.0, -1.0], [-math.inf], [math.nan, math.inf, 1.0]])
@pytest.mark.parametrize(("op", "shape"), MAXIMA)
def test_ties_go_to_the_lowest_index_and_nan_wins(beside_stock, op, shape, choices):
    picks = (data(0, *shape).abs() * len(choices)).long()
    values = torch.tensor(choices)[picks]
    # Distinct keys in the contract's order, on which stock meets no tie.
    rank = values.nan_to_num(nan=9, posinf=8, neginf=-8).double()
    _, want = op(rank * 1e4 - torch.arange(rank.numel()).view(shape), return_indices=True)
    lead = sum(a == b for a, b in zip(shape[:2], want.shape[:2], strict=True))
    for dtype in FLOATS:
        x, grad = values.to(dtype), data(1, *want.shape, dtype=dtype, spread=6)
        maxima = x.flatten(lead).gather(-1, want.flatten(lead)).view(want.shape)
        totals = [0] * x.numel()
        area, count = math.prod(shape[lead:]), math.prod(want.shape[lead:])
        for i, (place, g) in enumerate(zip(want.flatten().tolist(), fractions(grad), strict=True)):
            totals[i // count * area + place] += g
        for layout in (torch.clone, scattered, channels_last):
            with samebits.enabled():
                assert_same_bits(op(layout(x)), maxima)
                leaf = layout(x).requires_grad_()
                y, indices = op(leaf, return_indices=True)
                assert_same_bits(indices, want)
                assert_same_bits(
                    torch.autograd.grad(y, leaf, grad)[0], tensor(totals, dtype, shape)
                )


def test_a_window_of_padding_alone_has_no_gradient(on):
    x = torch.ones(1, 1, 3, 1, requires_grad=True)
    y = F.max_pool2d(x, (1, 2), 1, (0, 1), (1, 2))
    y.backward(torch.ones_like(y))
    assert y.flatten().tolist() == [-math.inf] * 3 and not x.grad.any()


def test_the_last_write_wins_in_unpooling(on):
    x, indices = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]]), torch.tensor([[[[5, 0], [5, 0]]]])
    want = torch.zeros(16)
    want[0], want[5] = 4, 3
    assert_same_bits(F.max_unpool2d(x, indices, 2).flatten(), want)
    with pytest.raises(RuntimeError, match="invalid max index"):
        F.max_unpool2d(x, indices + 11, 2)


def test_lp_pool_does_not_depend_on_batch_or_layout(on):
    x = data(0, 3, 4, 6, 6, dtype=F32).abs()
    assert_same_bits(F.lp_pool2d(scattered(x), 3, 2)[1:2], F.lp_pool2d(x[1:2], 3, 2))


@pytest.mark.parametrize(
    "call",
    [
        P(F.avg_pool2d, kernel_size=2, padding=2),
        P(F.avg_pool2d, kernel_size=5),
        P(F.avg_pool2d, kernel_size=2, stride=0),
        P(F.avg_pool2d, kernel_size=2, divisor_override=0),
        P(F.adaptive_avg_pool2d, output_size=(-1, 2)),
        P(F.max_pool2d, kernel_size=5),
        P(F.fractional_max_pool2d, kernel_size=3, output_size=4),
    ],
)
def test_bad_input(on, call):
    with pytest.raises(RuntimeError) as caught:
        call(torch.ones(1, 2, 4, 4))
    assert not isinstance(caught.value, samebits.UnsupportedOpError)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("options", [(2,), (3, 1, 1), (3, 2, 1, 2, True), (2, 1, 1, 70)])
def test_max_pool1d_needs_no_indices_for_the_same_values(on, options, dtype):
    choices = torch.tensor([0.0, -0.0, 0.0, -0.0, -1.0, -math.inf, math.nan, 2.0], dtype=dtype)
    x = choices[torch.randint(8, (2, 3, 69), generator=torch.Generator().manual_seed(0))]
    for view in (x, x[0], scattered(x)):
        want = F.max_pool1d_with_indices(view, *options)[0]
        assert_same_bits(F.max_pool1d(view, *options), want)
