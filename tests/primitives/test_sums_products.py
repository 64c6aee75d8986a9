import functools
import itertools
import math

import pytest
import torch

from samebits.primitives import sums
from support.oracles import exact_sums, oracle
from support.oracles.exact_sums import KINDS, threads, values
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits

# The last few reach the kernels for few rows and for packed tiles.
SIZES = [(1, 1, 1), (2, 3, 5), (7, 50, 1), (1, 37, 19), (3, 41, 18), (13, 9, 17)]
SCALES = [(1.0, 1.0), (0.1, -3.0), (2.0**-300, 0.0), (1e300, 1e-300), (0.0, 0.5), (-math.inf, 1.0)]


def layouts(x):
    return [x, x.mT.contiguous().mT, oracle.scattered(x)]


@functools.cache
def cases(kind, dtype):
    found = []
    for seed, (m, k, n) in enumerate(SIZES):
        a, b = values(kind, seed, m, k, dtype=dtype), values(kind, seed + 9, k, n, dtype=dtype)
        other = FLOATS[seed % 4]
        alpha, beta = SCALES[(seed + KINDS.index(kind)) % len(SCALES)]
        bias = values(kind, seed + 20, n, dtype=dtype)
        for right, options in [
            (b, {}),
            (b, {"bias": bias}),
            (b, {"bias": bias, "alpha": alpha, "beta": beta}),
            (values("plain", seed, k, n, dtype=other), {"dtype": FLOATS[seed // 2]}),
        ]:
            found.append((a, right, options, exact_sums.matmul(a, right, **options)))
    return found


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_matmul_is_exact_in_any_layout(tier, kind, dtype):
    for a, b, options, want in cases(kind, dtype):
        for left, right in itertools.product(layouts(a), layouts(b)):
            assert_same_bits(sums.matmul(left, right, **options), want)


@pytest.mark.parametrize("size", [1, 3, 20])
def test_the_bias_is_part_of_the_bound(tier, size):
    a = torch.tensor([[2.0**-24, 2.0**-40]] * size)
    b = torch.tensor([[1.0] * 20, [2.0**-40] * 20])
    assert (sums.matmul(a, b, bias=torch.ones(())) == 1 + 2.0**-23).all()


def test_a_subnormal_beta_while_the_caller_flushes_to_zero(kernels):
    zeros, ones, beta = torch.zeros(3, 3, dtype=F64), torch.ones(3, 3, dtype=F64), 2.0**-1070
    torch.set_flush_denormal(True)
    try:
        got = sums.matmul(zeros, zeros, bias=ones, beta=beta)
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(got, ones * beta)


def test_a_product_that_cancels_to_the_identity(tier):
    a = [[11041, 13359, 15023, 18177], [13359, 16165, 18177, 21995]]
    a += [[15023, 18177, 20453, 24747], [18177, 21995, 24747, 29945]]
    b = [[29945, -24747, -21995, 18177], [-24747, 20453, 18177, -15023]]
    b += [[-21995, 18177, 16165, -13359], [18177, -15023, -13359, 11041]]
    assert_same_bits(
        sums.matmul(torch.tensor(a).float(), torch.tensor(b).float()), torch.eye(4) * 16
    )


def test_batches_broadcast(kernels):
    a, b = values("plain", 0, 2, 1, 9, 6, dtype=F32), values("plain", 1, 3, 6, 17, dtype=F32)
    bias = values("plain", 2, 3, 9, 1, dtype=BF16)
    assert_same_bits(sums.matmul(a, b, bias=bias), exact_sums.matmul(a, b, bias=bias))
    assert_same_bits(sums.matmul(a[..., :0], b[:, :0], bias=bias), bias.float().expand(2, 3, 9, 17))
    assert sums.matmul(a[:0], b).shape == (0, 3, 9, 17)


@functools.cache
def convolution(dtype, channels, groups, stride):
    """Operands with dimensions batch, group, out channel, row, column, in channel and two taps."""
    image = values("plain", 0, 2, groups, channels, 7, 7, dtype=dtype)
    padded = torch.nn.functional.pad(image, [1] * 4)
    inside = torch.nn.functional.pad(torch.ones(7, 7, dtype=torch.bool), [1] * 4)

    def windows(x):
        return x.unfold(-2, 3, stride).unfold(-2, 3, stride)

    a = windows(padded).permute(0, 1, 3, 4, 2, 5, 6).unsqueeze(2)
    b = values("plain", 1, groups, 3 * channels - 2, 1, 1, channels, 3, 3, dtype=dtype)
    b[0, 0, 0, 0, 0, 0, 0] = math.inf
    bias = values("plain", 2, *b.shape[:4], dtype=dtype)
    options = {"bias": bias, "present": windows(inside).unsqueeze(2)}
    grad = values("plain", 3, 2, *b.shape[:2], *a.shape[3:5], 1, 1, 1, dtype=dtype)
    return [
        (a, b, [5, 6, 7], options, exact_sums.dot(a, b, [5, 6, 7], **options)),
        (grad, a, [0, 3, 4], {"divisor": 3}, exact_sums.dot(grad, a, [0, 3, 4], divisor=3)),
    ]


@pytest.mark.parametrize("dtype", [F32, F64, F16], ids=str)
@pytest.mark.parametrize(("channels", "groups", "stride"), [(4, 1, 1), (1, 5, 1), (4, 2, 2)])
def test_convolution_over_windows_leaves_padding_out(tier, dtype, channels, groups, stride):
    for a, b, dims, options, want in convolution(dtype, channels, groups, stride):
        assert not want.isnan().any()
        assert_same_bits(sums.dot(a, b, dims, **options), want)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("rows", [2, 12])
def test_absent_keys_may_hold_anything(tier, dtype, rows):
    present = torch.ones(rows, 14, dtype=torch.bool).tril()
    a = values("plain", 0, rows, 14, dtype=dtype).masked_fill(~present, 0)
    b = values("plain", 1, 14, 18, dtype=dtype)
    b[1, :5], b[7:, 3:9] = math.inf, math.nan
    want = exact_sums.matmul(a, b, present=present)
    assert want[0].isfinite().all()
    assert_same_bits(sums.matmul(a, b, present=present), want)


@pytest.mark.parametrize("count", [1, 3])
def test_dot_of_rows(tier, count):
    a, b = values("ties", 0, 3, 9000, dtype=F32), values("plain", 1, 9000, dtype=F32)
    with threads(count):
        assert_same_bits(sums.dot(a, b, [1]), exact_sums.dot(a, b, [1]))
        assert_same_bits(sums.dot(b, b, [0]), exact_sums.dot(b, b, [0]))


@pytest.mark.parametrize("rows", [3, 14])
def test_out_takes_any_strides(kernels, rows):
    a, b = values("plain", 0, rows, 5, dtype=F32), values("plain", 1, 5, 21, dtype=F32)
    for out in layouts(torch.zeros(rows, 21, dtype=F16)):
        assert sums.matmul(a, b, out=out) is out
        assert_same_bits(out, exact_sums.matmul(a, b, dtype=F16))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: sums.matmul(x, x[:2], out=out),
        lambda x, out: sums.matmul(x[0], x, out=out),
        lambda x, out: sums.matmul(x.expand(2, 3, 3), x.expand(3, 3, 3)),
        lambda x, out: sums.matmul(x, x.long(), out=out),
        lambda x, out: sums.matmul(x, x, bias=x[:2], out=out),
        lambda x, out: sums.matmul(x, x, bias=x[None], out=out),
        lambda x, out: sums.matmul(x, x, present=x, out=out),
        lambda x, out: sums.matmul(x, x, present=x[:2] > 0, out=out),
        lambda x, out: sums.matmul(x, x, out=out[:2]),
        lambda x, out: sums.matmul(x, x, out=out[0].expand(3, 3)),
        lambda x, out: sums.matmul(x, x, dtype=F64, out=out),
        lambda x, out: sums.matmul(x, out.T, out=out),
        lambda x, out: sums.matmul(x, x, bias=out, out=out),
        lambda x, out: sums.dot(x, x[:2], [], out=out),
        lambda x, out: sums.dot(x[0, 0].expand(2**40, 1), x[0, 0].expand(2**40), [0, 1]),
    ],
)
def test_bad_input_raises_before_anything_is_written(call):
    out = torch.zeros(3, 3)
    with pytest.raises(RuntimeError):
        call(torch.ones(3, 3), out)
    assert not out.any()
