import math

import numpy as np
import pytest
import torch

from samebits.evidence.differences import entries, explain


def said(expected, got):
    return explain(entries(expected), entries(got))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("start", [1.0, -2.0, 0.0])
def test_ulps_are_steps_of_nextafter(dtype, start):
    low = high = torch.tensor([start], dtype=dtype)
    for _ in range(3):
        low, high = low.nextafter(low - 1), high.nextafter(high + 1)
    assert said(low, high)[1] == f"  [0]: expected {low.item()}, got {high.item()} (6 ulps)"


def test_the_worst_element_is_shown_and_a_nan_is_no_distance():
    expected = np.array([0.0, math.nan, math.nan, 1, 1, 1, 1, -math.inf])
    got = np.array([-0.0, -math.nan, 1, 2, 2, 2, 2, math.inf])
    lines = said(expected, got)
    assert lines[0].endswith(f"7 of 8 elements differ, by up to {2 * 2047 * 2**52} ulps")
    assert lines[1:3] == [
        "  [0]: expected 0.0, got -0.0 (the sign of zero)",
        "  [2]: expected nan, got 1.0",
    ]
    assert len(lines) == 6 and lines[-1].startswith("  [7]: expected -inf, got inf")


def test_each_kind_of_entry():
    x = torch.ones(2)
    same = {"same": [x, "text", {1, 2}, x.to_sparse()]}
    expected = same | {"shape": x, "dtype": x, "gone": 1, "n": [x.long()], "z": 1j}
    got = same | {"shape": x[None], "dtype": x.half(), "n": [torch.tensor([1, 5])], "z": 2j, 7: ()}
    assert said(expected, got) == [
        "6 of 12 entries differ:",
        "shape: expected float32[2], got float32[1, 2]",
        "dtype: expected float32[2], got float16[2]",
        "gone: expected 1, got no such entry",
        "n[0], int64[2]: 1 of 2 elements differ",
        "  [1]: expected 1, got 5",
        f"z, complex128[]: 1 of 1 elements differ, by up to {2**52} ulps",
        f"  imag: expected 1.0, got 2.0 ({2**52} ulps)",
        "[7]: expected no such entry, got []",
    ]
