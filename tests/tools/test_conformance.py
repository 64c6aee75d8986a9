"""The conformance tool notices a result that is a little less accurate than documented."""

import importlib
from pathlib import Path

import pytest
import torch

import samebits


@pytest.fixture
def tool(monkeypatch, on):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools" / "conformance")
    return importlib.import_module("accuracy"), importlib.import_module("documented")


@pytest.mark.parametrize(
    ("function", "dtype", "ulps"),
    [
        (torch.exp, torch.float32, 1),
        (torch.exp, torch.bfloat16, 1),
        (torch.exp, torch.float64, 32),
        (lambda x: x.softmax(0), torch.float32, 32),
    ],
)
def test_a_few_ulps_are_noticed(tool, function, dtype, ulps):
    accuracy, documented = tool
    x = torch.linspace(-3, 3, 7, dtype=dtype)
    with documented.Calls() as calls:
        ours = function(x)
    with samebits.stock():
        other = function(x.float() if dtype == torch.float64 else x.double())
        arguments = function(x), other, documented.allowance(calls.found), "result"
        accuracy.require_accurate(ours, *arguments)
        ours[-1] += ulps * (ours[-1].nextafter(2 * ours[-1]) - ours[-1])
        with pytest.raises(accuracy.Mismatch, match="result 0 at 6"):
            accuracy.require_accurate(ours, *arguments)
