"""Inputs that are hard to sum, and the definitions of the sums, on fractions."""

import contextlib
import math
import random
from fractions import Fraction

import torch

from support.oracles import oracle
from support.oracles.oracle import FORMATS


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _pick(seed, choices, shape, dtype):
    rng = random.Random(seed)
    values = [rng.choice(choices) for _ in range(math.prod(shape))]
    return torch.tensor(values, dtype=dtype).reshape(shape)


def values(kind, seed, *shape, dtype):
    """Seeded values of one of the `KINDS`."""
    bits, tiniest, overflow = FORMATS[dtype]
    if kind == "plain":
        return oracle.data(seed, *shape, dtype=dtype, spread=3)
    if kind == "wide":
        return oracle.data(seed, *shape, dtype=dtype, exp=overflow // 3, spread=overflow)
    if kind == "tiny":
        return oracle.data(seed, *shape, dtype=dtype, exp=tiniest + bits + 2, spread=bits)
    if kind == "huge":
        return oracle.data(seed, *shape, dtype=dtype, exp=overflow, spread=2)
    if kind == "ties":  # sums of these, and of their products, land on and next to boundaries
        sizes = [0.0, 1.0, 1.0, 2.0**-bits, 2.0 ** max(-3 * bits, tiniest), 2.0 ** (1 - bits) + 1]
        return _pick(seed, [*sizes, *(-size for size in sizes)], shape, dtype)
    special = oracle.special_values(dtype).tolist()
    return _pick(seed, special + [1.5, -0.25, 0.0] * 60, shape, dtype)


KINDS = ("plain", "wide", "tiny", "huge", "ties", "special")


def groups(x, dims):
    """For each output of a reduction, in order, the list of its elements."""
    dims = sorted(d % x.ndim for d in dims) if x.ndim else []
    kept = [d for d in range(x.ndim) if d not in dims]
    shape = [x.shape[d] for d in kept]
    length = math.prod(x.shape[d] for d in dims)
    return x.permute(kept + dims).reshape(math.prod(shape), length).tolist(), shape


def finished(total, bias=0.0, alpha=1.0, beta=1.0, divisor=1):
    """(alpha * total + beta * bias) / divisor, with infinities and NaN as floats."""
    value = oracle.exact_sum([(alpha, total)] + ([(beta, bias)] if beta != 0 else []))
    if isinstance(value, float):
        return value
    if divisor == 0:
        return math.nan if value == 0 else math.inf if value > 0 else -math.inf
    return value / divisor


def sum_of_products(xs, ys):
    """As `oracle.exact_sum`, but on integers where all is finite, which is much faster."""
    if not all(map(math.isfinite, xs)) or not all(map(math.isfinite, ys)):
        unbounded = [(x, y) for x, y in zip(xs, ys, strict=True) if not math.isfinite(x * 0 * y)]
        return oracle.exact_sum(unbounded)
    total = 0
    for x, y in zip(xs, ys, strict=True):
        (p, q), (r, s) = x.as_integer_ratio(), y.as_integer_ratio()
        total += p * r << 2150 - q.bit_length() - s.bit_length()
    return Fraction(total, 1 << 2148)


def dot(a, b, dims, *, dtype=None, bias=None, alpha=1.0, beta=1.0, divisor=1, present=None):
    a, b = torch.broadcast_tensors(a, b)
    if present is not None:
        a, b = a.masked_fill(~present, 0), b.masked_fill(~present, 0)
    (rows, shape), (columns, _) = groups(a, dims), groups(b, dims)
    biases = (torch.zeros(()) if bias is None else bias).expand(shape).flatten().tolist()
    divisors = torch.as_tensor(divisor).expand(shape).flatten().tolist()
    results = [
        finished(sum_of_products(row, column), extra, alpha, beta, count)
        for row, column, extra, count in zip(rows, columns, biases, divisors, strict=True)
    ]
    return oracle.tensor(results, dtype or a.dtype, shape)


def total(x, dims, **options):
    return dot(x, torch.ones((), dtype=x.dtype), dims, **options)


def matmul(a, b, *, present=None, **options):
    present = None if present is None else present.unsqueeze(-1)
    return dot(a.unsqueeze(-1), b.unsqueeze(-3), [-2], present=present, **options)
