"""A sample of the constructed cases of `make exhaustive`, from every tier."""

import functools

import pytest

from support.inputs.hard_cases import BEYOND_THE_SWEEP, assert_right, hard_cases
from support.oracles.function_oracle import BINARY
from support.oracles.oracle import F32, F64

sample = functools.cache(hard_cases)


@pytest.mark.parametrize(("name", "dtype"), BEYOND_THE_SWEEP, ids=str)
def test_hard_cases(name, dtype, on, tier):
    columns, want, distances = sample(name, dtype, 140 if name in BINARY else 70)
    assert_right(name, columns, want)
    if dtype in (F32, F64):
        assert (distances < 2.0**-14).sum() >= 10
