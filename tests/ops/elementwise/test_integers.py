"""Integers wrap, where PyTorch's kernels would trap or a library would saturate."""

import itertools
import math
import operator

import pytest
import torch
import torch.nn.functional as F

import samebits

pytestmark = pytest.mark.usefixtures("on")
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]


def wrapped(n, dtype):
    smallest = torch.iinfo(dtype).min
    return (n - smallest) % (-2 * smallest) + smallest


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


DIVISIONS = [
    ("div", {"rounding_mode": "trunc"}, truncated),
    ("div", {"rounding_mode": "floor"}, operator.floordiv),
    ("floor_divide", {}, operator.floordiv),
    ("remainder", {}, operator.mod),
    ("fmod", {}, lambda a, b: a - b * truncated(a, b)),
]


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize(("name", "options", "oracle"), DIVISIONS)
def test_the_smallest_integer_over_minus_one_wraps(name, options, oracle, dtype):
    smallest, op = torch.iinfo(dtype).min, getattr(torch, name)
    pairs = list(itertools.product([smallest, -7, 0, -smallest - 1], [-1, -3, 1, smallest])) * 3
    x, y = torch.tensor(pairs, dtype=dtype).T.contiguous()
    want = [wrapped(oracle(a, b), dtype) for a, b in pairs]
    assert op(x, y, **options).tolist() == want
    assert getattr(x.clone(), f"{name}_")(y, **options).tolist() == want
    for out in torch.empty(0, dtype=dtype), torch.empty(len(x), dtype=torch.int64):
        assert op(x, y, **options, out=out) is out and out.tolist() == want
    want = [wrapped(oracle(a, -1), dtype) for a, _ in pairs]
    becomes_minus_one = -1 if dtype is torch.int64 else -2 * smallest - 1
    for divisor in -1, torch.tensor(-1), becomes_minus_one, torch.tensor(becomes_minus_one):
        got = op(x, divisor, **options)
        assert got.dtype is dtype and got.tolist() == want
    assert getattr(torch.ops.aten, name)(x, -1, **options).tolist() == want
    if name != "fmod":
        assert op(smallest, y[:1], **options).tolist() == want[:1]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        op(x[:2], torch.tensor([-1, 0], dtype=dtype), **options)


@pytest.mark.parametrize("dtype", SIGNED[2:])
def test_divisors_and_multiples_of_the_smallest_integer(dtype):
    smallest = torch.iinfo(dtype).min
    pairs = list(itertools.product([smallest, -smallest - 1, -1, 0, 24, -18], repeat=2))
    x, y = torch.tensor(pairs, dtype=dtype).T
    assert x.gcd(y).tolist() == [wrapped(math.gcd(*pair), dtype) for pair in pairs]
    want = [wrapped(abs(wrapped(math.lcm(*pair), dtype)), dtype) for pair in pairs]
    assert x.lcm(y).tolist() == x.clone().lcm_(y).tolist() == want
    assert torch.lcm(x, y, out=torch.empty(0, dtype=torch.int64)).tolist() == want


def test_pooling_with_a_divisor_of_minus_one():
    x = torch.tensor([[[-(2**63), 5]]])
    assert F.avg_pool2d(x, 1, divisor_override=-1).tolist() == [[[-(2**63), -5]]]


@pytest.mark.parametrize("depth", [0, 96, 1100])
def test_a_product_of_bytes_is_exact(depth):
    generator = torch.Generator().manual_seed(depth)
    a, b = (torch.randint(-128, 128, s, generator=generator) for s in ((5, depth), (depth, 9)))
    a[0], b[:, 0], b[:, 1] = -128, -128, 127
    want = (a.numpy() @ b.numpy()).tolist()
    got = torch._int_mm(a.char(), b.char())
    assert got.dtype is torch.int32 and got.tolist() == want
    assert torch._int_mm(a.char(), b.char().T.contiguous().T, out=got.zero_()).tolist() == want


def test_a_long_product_of_bytes_wraps():
    a = torch.full((1, 2**17 + 1), -128, dtype=torch.int8)
    assert torch._int_mm(a, a.T).item() == wrapped(2**14 * (2**17 + 1), torch.int32)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_libraries_get_no_integers():
    x = torch.ones(16, 32, dtype=torch.int8)
    with samebits.stock():
        opaque = x.to_mkldnn()
    for call in (
        x.to_mkldnn,
        lambda: opaque + opaque,
        lambda: torch.ops.aten._convert_weight_to_int4pack_for_cpu(x.int(), 2),
        lambda: torch.ops.onednn.qlinear_prepack(x, None),
    ):
        with pytest.raises(samebits.UnsupportedOpError):
            call()
