import collections
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import samebits
from support.oracles.oracle import (
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    exact_sum,
    scattered,
    tensor,
)

Case = collections.namedtuple("Case", "x w stride padding dilation transposed extra groups")
CASES = [
    Case((2, 3, 9), (4, 3, 3), (2,), (1,), (1,), False, (0,), 1),
    Case((1, 4, 5, 6), (6, 2, 3, 2), (1, 2), (2, 1), (2, 1), False, (0, 0), 2),
    Case((2, 3, 5, 5), (3, 1, 3, 3), (1, 1), (1, 1), (1, 1), False, (0, 0), 3),
    Case((1, 5, 2, 2), (6, 5, 3, 3), (1, 1), (1, 1), (1, 1), False, (0, 0), 1),
    Case((1, 2, 3, 4, 3), (2, 2, 2, 3, 1), (1, 3, 2), (1, 1, 0), (1, 1, 1), False, (0, 0, 0), 1),
    Case((2, 4, 3, 3), (4, 2, 4, 3), (2, 3), (1, 0), (1, 2), True, (1, 2), 2),
]


def ordered(case, x, w, b):
    return torch.convolution(x, w, b, *case[2:])


def with_gradients(case, x, w, b, grad):
    leaves = [t.detach().requires_grad_() for t in (x, w, b)]
    y = ordered(case, *leaves)
    return [y.detach(), *torch.autograd.grad(y, leaves, grad)]


def operands(case, dtype, **options):
    channels = case.w[1] * case.groups if case.transposed else case.w[0]
    shapes = [case.x, case.w, (channels,)]
    shapes.append(ordered(case, *map(torch.zeros, shapes)).shape)
    return [data(i, *shape, dtype=dtype, **options) for i, shape in enumerate(shapes)]


def products(case, y_shape):
    """The indices into the input, the weight and the output of every product."""
    image, response = (y_shape, case.x) if case.transposed else (case.x, y_shape)
    for n, o, *window in np.ndindex(*response):
        for c, *tap in np.ndindex(*case.w[1:]):
            spans = zip(window, tap, case.stride, case.padding, case.dilation, strict=True)
            place = [m * s - p + k * d for m, k, s, p, d in spans]
            if all(0 <= i < size for i, size in zip(place, image[2:], strict=True)):
                pixel = (n, o // (case.w[0] // case.groups) * case.w[1] + c, *place)
                indices = (pixel, (o, c, *tap), (n, o, *window))
                yield indices[::-1] if case.transposed else indices


def by_definition(case, *tensors):
    x, w, b, g = (t.double().numpy().astype(object) for t in tensors)
    y, dx, dw, db = (collections.defaultdict(list) for _ in range(4))
    for i, k, o in products(case, g.shape):
        y[o].append((x[i], w[k]))
        dx[i].append((g[o], w[k]))
        dw[k].append((g[o], x[i]))
    for o in np.ndindex(*g.shape):
        y[o].append((b[o[1]],))
        db[o[1:2]].append((g[o],))
    return [
        tensor([exact_sum(terms[i]) for i in np.ndindex(*a.shape)], tensors[0].dtype, a.shape)
        for terms, a in ((y, g), (dx, x), (dw, w), (db, b))
    ]


def check(case, tensors, want):
    with samebits.enabled():
        for got, wanted in zip(with_gradients(case, *tensors), want, strict=True):
            assert_same_bits(got, wanted)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_exact_in_any_layout(beside_stock, case, dtype):
    tensors = operands(case, dtype, spread=8)
    want = by_definition(case, *tensors)
    check(case, tensors, want)
    check(case, [scattered(t) for t in tensors], want)
    check(
        case,
        [t.movedim(1, -1).contiguous().movedim(-1, 1) if t.ndim > 1 else t for t in tensors],
        want,
    )


@pytest.mark.parametrize(("operand", "value"), [(1, math.inf), (1, math.nan), (3, math.inf)])
@pytest.mark.parametrize("case", CASES)
def test_padding_contributes_no_terms(beside_stock, case, operand, value):
    tensors = operands(case, F32)
    tensors[operand].view(-1)[0] = value
    check(case, tensors, by_definition(case, *tensors))


def random_case(rng):
    dims, groups, transposed = rng.randint(1, 3), rng.randint(1, 2), rng.random() < 0.5

    def draw(low, high):
        return [rng.randint(low, high) for _ in range(dims)]

    stride, dilation = draw(1, 4), draw(1, rng.choice([1, 3]))
    extra = [rng.randrange(max(pair)) * transposed for pair in zip(stride, dilation, strict=True)]
    w = (groups * rng.randint(1, 4), rng.randint(1, 4), *draw(1, 5))
    x = (rng.randint(0, 2), w[0] if transposed else w[1] * groups, *draw(1, 7))
    return Case(x, w, stride, draw(0, 3), dilation, transposed, extra, groups)


def test_geometry_and_errors_are_stocks(beside_stock):
    """Stock is exact on small integers."""
    rng, valid = random.Random(0), 0
    for case in (random_case(rng) for _ in range(200)):
        try:
            tensors = [t.round() for t in operands(case, F64, exp=4)]
            want = [t + 0.0 for t in with_gradients(case, *tensors)]
        except RuntimeError:
            with samebits.enabled(), pytest.raises(RuntimeError):
                ordered(case, torch.zeros(case.x), torch.zeros(case.w), None)
            continue
        valid += 1
        check(case, tensors, want)
    assert valid > 100


@pytest.mark.parametrize("case", [CASES[0], CASES[1], CASES[5]])
def test_double_backward(beside_stock, case):
    tensors = [t.round() for t in operands(case, F64, exp=3)]

    def second():
        leaves = [t.clone().requires_grad_() for t in tensors]
        first = torch.autograd.grad(ordered(case, *leaves[:3]), leaves[:3], leaves[3], True, True)
        return torch.autograd.grad(first, [leaves[0], leaves[1], leaves[3]], tensors[:3])

    want = second()
    with samebits.enabled():
        assert all(map(torch.equal, second(), want))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("taps", "gap"), [((2, 3), 1), ((4, 2), 1), ((4, 3), 3), ((3, 3), 2)])
def test_same_padding(beside_stock, taps, gap):
    x, w = data(0, 2, 2, 5, 6, exp=4).round(), data(1, 3, 2, *taps, exp=4).round()
    want = F.conv2d(x, w, padding="same", dilation=gap)
    with samebits.enabled():
        got = F.conv2d(x, w, padding="same", dilation=gap)
    assert torch.equal(got, want) and got.is_contiguous()


def test_uneven_same_padding_contributes_no_terms(on):
    got = F.conv1d(torch.ones(1, 1, 3), torch.tensor([[[2.0, math.inf]]]), padding="same")
    assert got.tolist() == [[[math.inf, math.inf, 2.0]]]


def test_conv_tbc_is_exact(beside_stock):
    case = Case((2, 3, 7), (4, 3, 3), (1,), (2,), (1,), False, (0,), 1)
    x, w, b, grad = operands(case, F32)
    want = by_definition(case, x, w, b, grad)
    with samebits.enabled():
        leaves = [t.requires_grad_() for t in (x, w, b)]
        y = torch.conv_tbc(x.permute(2, 0, 1), w.permute(2, 1, 0), b, 2).permute(1, 2, 0)
        for got, wanted in zip([y, *torch.autograd.grad(y, leaves, grad)], want, strict=True):
            assert_same_bits(got, wanted)


@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64])
def test_integers_and_complex_numbers(beside_stock, dtype):
    x, w = (data(i, 2, 2, n, n, 2, exp=4).round() for i, n in enumerate((5, 3)))
    x, w = (torch.view_as_complex(t) if dtype.is_complex else t[..., 0].long() for t in (x, w))
    want = F.conv2d(x, w, padding=1)
    with samebits.enabled():
        assert torch.equal(F.conv2d(x, w, padding=1), want)


def test_an_ensemble_under_vmap_rounds_once(on):
    x, w, b = data(0, 2, 3, 5, 5), data(1, 2, 4, 3, 3, 3), data(2, 2, 4)
    want = torch.stack([F.conv2d(x, w[i], b[i]) for i in range(2)])
    assert_same_bits(torch.vmap(F.conv2d, (None, 0, 0))(x, w, b), want)


def test_per_sample_gradients_are_each_samples_own(on):
    x, w, b = data(0, 2, 1, 3, 5, 5), data(1, 4, 3, 3, 3), data(2, 4)
    gradient = torch.func.grad(lambda w, x: F.conv2d(x, w, b, 2, 1).square().sum())
    want = torch.stack([gradient(w, sample) for sample in x])
    assert_same_bits(torch.vmap(gradient, (None, 0))(w, x), want)


def test_channels_stay_last(on):
    x = data(0, 2, 3, 5, 5).contiguous(memory_format=torch.channels_last)
    assert F.conv2d(x, data(1, 4, 3, 3, 3)).is_contiguous(memory_format=torch.channels_last)
    assert F.conv2d(x.contiguous(), data(1, 4, 3, 1, 1)).is_contiguous()
