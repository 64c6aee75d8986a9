import math

import pytest
import torch

import samebits

pytestmark = pytest.mark.usefixtures("on")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "snap",
    [
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.5, 1, -2, 5),
        lambda x: torch.fake_quantize_per_tensor_affine(
            x, torch.tensor([0.5]), torch.tensor([1], dtype=torch.int32), -2, 5
        ),
        lambda x: torch.fake_quantize_per_channel_affine(
            x, torch.full((7,), 0.5), torch.ones(7, dtype=torch.int32), 0, -2, 5
        ),
    ],
)
def test_ties_go_to_even_and_clamped_values_get_no_gradient(snap, dtype):
    x = torch.tensor([-0.25, 0.25, 0.75, 1.25, 9, -9, math.inf], dtype=dtype, requires_grad=True)
    y = snap(x)
    expected = torch.tensor([0, 0, 1, 1, 2, -1.5, 2], dtype=dtype)
    assert samebits.fingerprint(y) == samebits.fingerprint(expected)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [1, 1, 1, 1, 0, 0, 0]


def test_a_zero_point_outside_the_grid_is_rejected():
    with pytest.raises(RuntimeError, match="zero_point"):
        torch.fake_quantize_per_tensor_affine(torch.ones(2), 0.5, 9, 0, 3)
