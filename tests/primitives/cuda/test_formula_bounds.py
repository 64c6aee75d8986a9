"""Formulas on the device's kernels, where a radius that is too small gives wrong bits."""

import pytest

from primitives.test_functions import hard_float32
from primitives.test_sums_bounds import lossy_sums, noise, steer, total
from samebits.primitives import expression as e
from support.cuda.cuda_formulas import on_device
from support.oracles.function_oracle import reference
from support.oracles.oracle import F32, F64, assert_same_bits

pytestmark = [pytest.mark.cuda_host, pytest.mark.usefixtures("host_driver")]


@pytest.mark.parametrize("steps", [120, 4000])
def test_the_worst_case_of_a_row_sum(steps):
    x, want = lossy_sums(1, steps)
    assert_same_bits(on_device(e.row_sum, x, dim=1)[:, 0], want)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_steered_row_sums(dtype):
    x, want = steer(noise(20, dtype, 70), total, dtype, dtype)
    assert_same_bits(on_device(e.row_sum, x, dim=1)[:, 0], want)


@pytest.mark.parametrize("name", ["exp", "tanh", "erfc"])
def test_float32_arguments_next_to_a_tie(name):
    x = hard_float32(name)
    assert_same_bits(on_device(lambda x: e.function(name, x), x), reference(name, x))
