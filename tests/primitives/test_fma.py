"""The fused multiply-add, which the baseline kernels do in software, and no call of libm."""

import functools
import itertools
import math
import random
import shutil
import subprocess
import sys

import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import fma
from support.oracles.oracle import (
    F32,
    F64,
    FORMATS,
    assert_same_bits,
    exact_sum,
    rounded,
    special_values,
    tensor,
)


def fused(a, b, c, dtype):
    total = exact_sum([(a, b), (c,)])
    if total == 0 and not isinstance(total, float):
        return a * b + c if c == 0 else 0.0
    return rounded(total, dtype)


def triples(dtype, count):
    """Products that cancel, lie beside a tie, overflow or underflow, and addends of any size."""
    bits, tiniest, overflow = FORMATS[dtype]
    rng = random.Random(bits)

    def number(exponent):
        few_bits = sum(1 << rng.randrange(bits - 1) for _ in range(rng.randrange(3)))
        fraction = rng.choice([rng.getrandbits(bits - 1), few_bits, -1 - few_bits])
        size = (fraction % (1 << bits - 1) + (1 << bits - 1)) * rng.choice([-1, 1])
        return rounded(math.ldexp(size, min(exponent, overflow - 1) - bits + 1), dtype)

    for i in range(count):
        # Runs of one kind, so that whole vectors take each of the software's routes.
        size = [0, 0, tiniest, tiniest + bits, overflow][i // 16 % 5] + rng.randint(-3, 3)
        first = size // 2 + rng.randint(-overflow // 2, overflow // 2) * (i // 16 % 5 > 0)
        a, b = number(first), number(size - first)
        gap = rng.choice([0, 1, bits - 1, bits, bits + 1, 2 * bits, rng.randrange(4 * bits), 900])
        c = number(size + gap * rng.choice([-1, 1]))
        yield a, b, rounded(-a * b, dtype) if rng.random() < 0.2 else c


@functools.cache
def operands_and_results(dtype):
    specials = itertools.product(special_values(dtype).tolist(), repeat=3)
    cases = [*triples(dtype, 4000), *specials]
    operands = torch.tensor(cases, dtype=dtype).T.contiguous()
    return operands, tensor([fused(*case, dtype) for case in cases], dtype)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_it_rounds_once(kernels, dtype):
    operands, want = operands_and_results(dtype)
    assert_same_bits(Formula(fma)(*operands), want)


def test_a_sum_that_some_c_libraries_round_twice(kernels, on):
    for length in 1, 32:
        x, y = torch.full((length,), -1.7354427e-24), torch.full((length,), 2.1513551e-7)
        assert torch.add(x, y, alpha=-1.9369631e13).tolist() == [-4167095.75] * length


def symbols(*arguments):
    lines = subprocess.check_output(["nm", "--dynamic", *arguments], text=True).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines}


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("nm"), reason="needs GNU nm")
def test_the_kernels_call_no_function_of_libm(kernels):
    with open("/proc/self/maps") as maps:
        libm = next(line.split()[-1] for line in maps if "/libm.so" in line or "/libm-" in line)
    offered = symbols("--defined-only", libm)
    assert {"fma", "fmod", "pow"} <= offered
    assert not symbols("--undefined-only", cpu.native.__file__) & offered
