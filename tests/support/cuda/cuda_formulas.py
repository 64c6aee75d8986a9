"""Runs a formula with the CUDA kernels, which the fixture `host_driver` keeps on the host."""

import math

import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives.cuda.formulas import launch
from samebits.primitives.program import compile_formula
from support.oracles.oracle import assert_same_bits

FORMS = ["interpreted", pytest.param("compiled", marks=pytest.mark.cuda_host)]


def force(monkeypatch, form):
    monkeypatch.setattr(launch, "WORTH_COMPILING", 0 if form == "compiled" else math.inf)


def _run(run_program, formula, operands, dtype=None, out=None, dim=None, wide=False):
    return run_program(compile_formula(formula, len(operands)), operands, dtype, out, dim, wide)


def on_device(formula, *operands, **options):
    return _run(launch.run_program, formula, operands, **options)


def on_cpu(formula, *operands, **options):
    return _run(cpu.native.run_program, formula, operands, **options)


def assert_same_results(got, want):
    """The bits and the strides of a tensor, or of each in a tuple."""
    assert type(got) is type(want)
    for a, b in [(got, want)] if torch.is_tensor(want) else zip(got, want, strict=True):
        assert_same_bits(a, b)
        assert a.stride() == b.stride()


def compare(formula, *operands, **options):
    got = on_device(formula, *operands, **options)
    assert_same_results(got, on_cpu(formula, *operands, **options))
    return got
