"""Single ops, on easy inputs and on hard but ordinary ones."""

import functools
import math

import torch
import torch.nn.functional as F
from case import Case
from torch import randn


def call(function, make_inputs):
    return lambda: functools.partial(function, *make_inputs())


def product(make_inputs):
    return call(torch.matmul, make_inputs)


def squares(n, dtype=torch.float32):
    return randn(n, n).to(dtype), randn(n, n).to(dtype)


def orthogonal():
    q = torch.linalg.qr(randn(768, 768)).Q.contiguous()
    return q.T, q


def with_some(value, x):
    return x.masked_fill(torch.rand(x.shape) < 0.001, value)


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def padded_with_nan():
    q, k, v = randn(3, 1, 12, 1024, 64)
    k[:, :, 800:] = v[:, :, 800:] = math.nan
    return q, k, v, torch.arange(1024)[None] < 800


def layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


N = 1024
HARD_PRODUCTS = {
    "a 0/1 mask times data": lambda: ((randn(N, N) > 0).float(), randn(N, N)),
    "zeros": lambda: (torch.zeros(N, N), randn(N, N)),
    "one-hot rows": lambda: (F.one_hot(torch.randint(N, (N,)), N).float(), randn(N, N)),
    "the identity twice": lambda: (torch.eye(N), torch.eye(N)),
    "sparse activations": lambda: ((randn(N, N) - 2).relu(), (randn(N, N) - 2).relu()),
    "small integers": lambda: (torch.randint(-8, 8, (N, N)).float() for _ in range(2)),
    "bfloat16 weights in float32": lambda: (randn(N, N), randn(N, N).bfloat16().float()),
    "NaN and infinity": lambda: (
        with_some(math.nan, randn(N, N)),
        with_some(math.inf, randn(N, N)),
    ),
}

CASES = [
    Case("matmul 2048^3", 2.0, product(lambda: squares(2048))),
    Case("matmul 2048^3, A.T", 2.0, call(lambda a, b: a.T @ b, lambda: squares(2048))),
    Case("matmul 2048^3, B.T", 2.0, call(lambda a, b: a @ b.T, lambda: squares(2048))),
    Case("matmul 2048^3, A.T and B.T", 2.0, call(lambda a, b: a.T @ b.T, lambda: squares(2048))),
    Case("one row times 4096x4096", 1.2, product(lambda: (randn(1, 4096), randn(4096, 4096)))),
    Case("one row times 4096x4096.T", 1.2, product(lambda: (randn(1, 4096), randn(4096, 4096).T))),
    Case("sum of 16M values", 1.4, call(torch.sum, lambda: [randn(1 << 24)])),
    Case("exp of 16M values", 1.4, call(torch.exp, lambda: [randn(1 << 24)])),
    Case("gelu on 4096x1024", 2.5, call(F.gelu, lambda: [randn(4096, 1024)])),
    Case("softmax on 4096x1024", 2.5, call(torch.softmax, lambda: [randn(4096, 1024), -1])),
    Case(
        "layer_norm on 4096x1024",
        2.5,
        call(layer_norm, lambda: [randn(4096, 1024), randn(1024), randn(1024)]),
    ),
    Case("randn, 4M values", 1.0, call(randn, lambda: [1 << 22])),
    Case(
        "3x3 convolution, 8x64x56x56",
        3.0,
        call(F.conv2d, lambda: [randn(8, 64, 56, 56), randn(64, 64, 3, 3), randn(64), 1, 1]),
    ),
    Case("causal attention, 12x1024x64", 3.0, call(attention, lambda: randn(3, 1, 12, 1024, 64))),
    *(
        Case(
            f"{name} matmul 1024^3, against our float32",
            1.1,
            product(lambda name=name: squares(N, getattr(torch, name))),
            product(lambda: squares(N)),
        )
        for name in ("bfloat16", "float16")
    ),
    Case("float64 matmul 768^3", 15, product(lambda: squares(768, torch.float64))),
    Case("Q.T @ Q, 768x768", 40, product(orthogonal)),
    *(Case(f"matmul 1024^3, {name}", None, product(make)) for name, make in HARD_PRODUCTS.items()),
    Case(
        "attention, 12x1024x64, NaN in masked keys",
        None,
        call(F.scaled_dot_product_attention, padded_with_nan),
    ),
    Case("1M sums of 4 values", None, call(torch.sum, lambda: [randn(1 << 20, 4), 1])),
    Case(
        "sum of 16M values with NaN",
        None,
        call(torch.sum, lambda: [with_some(math.nan, randn(1 << 24))]),
    ),
    Case(
        "softmax on 4096x1024, half masked",
        None,
        call(
            torch.softmax, lambda: [randn(4096, 1024).masked_fill(randn(1024) > 0, -math.inf), -1]
        ),
    ),
]
