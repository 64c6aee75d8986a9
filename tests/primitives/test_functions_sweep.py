"""A sample of `make exhaustive`, and proof that it notices one wrong bit."""

import pytest
import torch

from support.oracles.float32_sweep import BLOCK, CHUNK, SWEPT, sweep
from support.oracles.function_oracle import as_called, screened
from support.oracles.oracle import F32

NEGATIVE = 256


@pytest.mark.parametrize("name", SWEPT)
def test_a_few_stretches_of_float32(name, on):
    for binade in (126, NEGATIVE + 129):
        counts, wrong = sweep(name, as_called(name), binade, [32])
        assert (counts["inputs"], wrong) == (CHUNK * BLOCK, [])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("name", "binade"),
    [
        pytest.param("exp", 129, id="polynomial"),
        pytest.param("exp", 20, id="constant"),
        pytest.param("sin", 20, id="the argument"),
        pytest.param("exp", NEGATIVE + 200, id="zero"),
        pytest.param("exp", 200, id="infinite"),
        pytest.param("gelu", 0, id="beside a tie"),
        pytest.param("cos", 230, id="rotation"),
        pytest.param("tan", 230, id="quotient"),
        pytest.param("lgamma", NEGATIVE + 145, id="no polynomial fits"),
    ],
)
def test_an_error_of_one_ulp_is_found(name, binade, step, on):
    planted = []

    def faulty(x):
        """Wrong at both ends, and at the arguments closest to a tie."""
        result = as_called(name)(x)
        places = sorted({0, len(x) - 1, *screened(name, x, F32)[1][:4].tolist()})
        result.view(torch.int32)[places] += step
        planted.extend(x[places].tolist())
        return result

    _, wrong = sweep(name, faulty, binade, [77])
    assert sorted(x for x, _, _ in wrong) == sorted(planted)


@pytest.mark.parametrize(
    ("name", "binade", "change"),
    [
        pytest.param("log", NEGATIVE + 127, torch.zeros_like, id="a number for NaN"),
        pytest.param("log", 130, lambda y: y * torch.nan, id="NaN for a number"),
        pytest.param("silu", NEGATIVE + 200, torch.abs, id="the sign of zero"),
    ],
)
def test_a_wrong_special_value_is_found(name, binade, change, on):
    def faulty(x):
        result = as_called(name)(x)
        result[12345] = change(result[12345])
        return result

    assert len(sweep(name, faulty, binade, [77])[1]) == 1
