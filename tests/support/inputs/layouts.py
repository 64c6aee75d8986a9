"""Seeded tensors in awkward layouts, each in an allocation that ends with its last element."""

import math
import random

import numpy as np
import pytest
import torch

from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits

# `make test` takes the first batch of seeds, and `make sanitize` all of them.
batches = pytest.mark.parametrize(
    "batch", [0, *(pytest.param(i, marks=pytest.mark.sanitize) for i in range(1, 5))]
)

# Around the widths of vectors, register tiles and blocks.
_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 63, 65, 97, 129, 257, 513)
_SPECIAL = (0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, 6e-8, 5e-324, 65504.0, 3e38, -1e308)
_STORED = {F32: np.float32, F64: np.float64, F16: np.float16, BF16: np.float32}


def allocate(sizes, strides, dtype, lead=0):
    """A tensor of zeros that starts `lead` bytes into its allocation, and its bytes."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if 0 in sizes:
        return torch.empty(0, dtype=dtype).as_strided(sizes, strides), np.zeros(0, np.uint8)
    memory = np.zeros(lead + span * dtype.itemsize, np.uint8)
    flat = torch.frombuffer(memory, dtype=dtype, offset=lead)
    return flat.as_strided(sizes, strides), memory[lead:]


def contiguous_strides(sizes):
    return [math.prod(max(n, 1) for n in sizes[d + 1 :]) for d in range(len(sizes))]


class Source:
    """Makes a case's choices. With one seed, a `plain` source gives the same values, contiguous."""

    def __init__(self, seed, *, plain=False, dtypes=FLOATS, ordinary=False):
        self.random, self.plain, self.ordinary = random.Random(seed), plain, ordinary
        self.values = np.random.default_rng(self.random.getrandbits(64))
        self.dtype = self.pick(F32, *dtypes)
        self.is_tracked, self.leaves = False, []

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def size(self, most=40, least=0):
        if least == 0 and not self.ordinary and self.chance(0.03):
            return 0
        return self.pick(*(n for n in _SIZES if least <= n <= most))

    def shape(self, least=0, most=4, room=3000):
        """Between `least` and `most` sizes, or now and then many more, of few elements in all."""
        count = self.random.randint(least, most)
        if most == 4 and self.chance(0.06):
            count = self.random.randint(8, 24)
        sizes = []
        for _ in range(count):
            sizes.append(self.size(min(room, 2 if count > 4 else room)))
            room //= max(sizes[-1], 1)
        self.random.shuffle(sizes)
        return sizes

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.random.randint(0, len(shape)) :] if self.chance(0.3) else shape
        return [1 if self.chance(0.2) else n for n in kept]

    def dim(self, shape):
        count = max(len(shape), 1)
        return self.random.randrange(-count, count)

    def dims(self, shape):
        return self.random.sample(range(len(shape)), self.random.randint(0, len(shape)))

    def strides(self, shape, *, distinct=False):
        if self.chance(0.25):
            return contiguous_strides(shape)
        strides, extent = [0] * len(shape), 1
        has_gaps, repeats = self.chance(0.5), not distinct and self.chance(0.3)
        for d in self.random.sample(range(len(shape)), len(shape)):
            if shape[d] == 1:
                strides[d] = self.pick(0, 1, extent, 1 << 40)
            elif repeats and self.chance(0.5):
                strides[d] = self.pick(0, 0, 1, 2)
            else:
                widens = has_gaps and extent < 4000 and self.chance(0.5)
                strides[d] = self.pick(2 * extent, 3 * extent, extent + 1) if widens else extent
                extent = strides[d] * max(shape[d], 1)
        return strides

    def tensor(self, shape, dtype, fill, *, distinct=False):
        """`fill(count)` gives a NumPy array for the whole allocation, gaps included."""
        lead = self.pick(0, 0, 0, 0, dtype.itemsize, 3 * dtype.itemsize, 1)
        x, memory = allocate(shape, self.strides(shape, distinct=distinct), dtype, lead)
        memory[:] = fill(len(memory) // dtype.itemsize).view(np.uint8)
        if self.plain:
            copy, target = allocate(shape, contiguous_strides(shape), dtype)
            sizes = [*(n for n in shape if n != 1), dtype.itemsize]
            steps = [s * dtype.itemsize for n, s in zip(shape, x.stride(), strict=True) if n != 1]
            target[:] = np.lib.stride_tricks.as_strided(memory, sizes, [*steps, 1]).ravel()
            return copy
        return x

    def floats(self, count, dtype):
        values = self.values.standard_normal(count)
        kind = "usual" if self.ordinary else self.pick(*["usual"] * 3, "ties", "spread", "special")
        if kind == "ties":
            values = np.round(4 * values) * 2.0 ** self.values.choice([0, -8, -24], count)
        elif kind == "spread":
            values *= 2.0 ** self.values.integers(-60, 14 if dtype is F16 else 60, count)
        elif kind == "special":
            is_special = self.values.random(count) < self.pick(0.01, 0.3)
            values = np.where(is_special, self.values.choice(_SPECIAL, count), values)
        with np.errstate(over="ignore"):
            values = values.astype(_STORED[dtype])
        return (values.view(np.uint32) >> 16).astype(np.uint16) if dtype is BF16 else values

    def __call__(self, *shape, dtype=None, distinct=False):
        dtype = dtype or self.dtype
        x = self.tensor(shape, dtype, lambda n: self.floats(n, dtype), distinct=distinct)
        if self.is_tracked and not distinct:
            self.leaves.append(x.requires_grad_())
        return x

    def index(self, limit, *shape):
        most = max(self.pick(limit, limit, min(limit, 2)), 1)
        return self.tensor(shape, torch.int64, lambda n: self.values.integers(0, most, n))

    def mask(self, *shape):
        return self.tensor(shape, torch.bool, lambda n: self.values.random(n) < 0.7)

    def maybe(self, value):
        return value if self.chance(0.5) else None


def listed(results):
    if isinstance(results, (tuple, list)):
        return [x for part in results for x in listed(part)]
    return [results] if isinstance(results, torch.Tensor) else []


def assert_same_results(got, want):
    for pair in zip(listed(got), listed(want), strict=True):
        assert_same_bits(*pair)
