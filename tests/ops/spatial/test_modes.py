"""Each family of layers under the other ways in which PyTorch runs and differentiates an op."""

import pytest
import torch
import torch.nn.functional as F

import samebits
from support.oracles.oracle import F64, assert_same_bits, data

WEIGHT, GRID = data(1, 2, 2, 2, 3, dtype=F64), data(2, 1, 3, 2, 2, dtype=F64)
LAYERS = {
    "same": lambda x: F.conv2d(x, WEIGHT, WEIGHT[0, 0, 0, :2], padding="same"),
    "transposed": lambda x: F.conv_transpose2d(x, WEIGHT, stride=2),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "global": lambda x: F.adaptive_avg_pool2d(x, 1),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, 3),
    "max": lambda x: F.max_pool1d(x.flatten(2), 3, 2),
    "reflect": lambda x: F.pad(x, (1, 2, 2, 1), "reflect"),
    "fold": lambda x: F.fold(F.unfold(x, 2), (4, 5), 2),
    "bicubic": lambda x: F.interpolate(x, (3, 7), mode="bicubic"),
    "nearest": lambda x: F.interpolate(x, (3, 7)),
    "grid": lambda x: F.grid_sample(x, GRID.expand(len(x), -1, -1, -1), align_corners=False),
    "affine": lambda x: F.affine_grid(x[:, 0, :2, :3], [len(x), 1, 3, 2], align_corners=False),
}
pytestmark = [
    pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS),
    pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:There is a performance drop"),
]


def test_one_result_in_every_mode(on, layer):
    x = data(0, 3, 2, 4, 5, dtype=F64)
    with torch.inference_mode():
        first = layer(x)
    assert_same_bits(layer(x.clone().requires_grad_()), first)
    assert_same_bits(torch.vmap(layer)(x[:, None])[:, 0], first)
    assert_same_bits(torch.cat([layer(sample[None]) for sample in x]), first)


def test_forward_mode_and_double_backward(beside_stock, layer):
    x = data(0, 2, 2, 4, 5, dtype=F64)

    def tangent():
        return torch.func.jvp(layer, (x,), (x.flip(0),))[1]

    def curvature():
        return torch.autograd.functional.hvp(lambda x: layer(x).square().sum(), x, x.flip(0))[1]

    for derivative in (tangent, curvature):
        try:
            want = derivative()
        except (NotImplementedError, RuntimeError):  # PyTorch has no such formula
            assert layer in (LAYERS["grid"], LAYERS["affine"])
            continue
        with samebits.enabled():
            got = derivative()
        torch.testing.assert_close(got, want)
