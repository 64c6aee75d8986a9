import math

import pytest
import torch.nn.functional as F

from samebits.ops.torchvision import deformable
from samebits.ops.torchvision.deformable import deform_conv2d, deform_conv2d_backward
from support.oracles import detection
from support.oracles.oracle import F32, FLOATS, assert_same_bits, data, scattered

pytestmark = pytest.mark.usefixtures("on")

STRIDE, PADDING, DILATION = (2, 1), (1, 0), (1, 2)
GEOMETRY = (*STRIDE, *PADDING, *DILATION)


def inputs(dtype, groups=1, offset_groups=1, channels=6):
    taps = 4 * offset_groups
    shapes = (2, channels, 3, 4), (2, channels // groups, 2, 2), (2, 2 * taps, 2, 2)
    shapes += (2, taps, 2, 2), (2,), (2, 2, 2, 2)
    return [data(i, *shape, dtype=dtype, exp=1, spread=3) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("channels", "groups", "offset_groups", "has_mask"),
    [(9, 1, 1, True), (6, 2, 3, True), (2, 1, 2, False)],
)
def test_the_result_and_its_gradients(
    monkeypatch, dtype, channels, groups, offset_groups, has_mask
):
    if groups > 1:
        monkeypatch.setattr(deformable, "_VALUES_AT_ONCE", 1)
    *tensors, grad = inputs(dtype, groups, offset_groups, channels)
    tensors[2][1] = tensors[2][1].round()  # slopes are from above, even at -1
    tensors[0][1, 0, 2, 3] = math.inf
    wanted = detection.deform_conv2d(tensors, grad, STRIDE, PADDING, DILATION, has_mask)
    arguments = *map(scattered, tensors), *GEOMETRY, groups, offset_groups, has_mask
    found = deform_conv2d(*arguments), *deform_conv2d_backward(scattered(grad), *arguments)
    for got, want in zip(found, wanted, strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("dtype", FLOATS)
def test_without_offsets_it_is_a_convolution(dtype):
    x, weight, offset, mask, bias, _ = inputs(dtype, 2)
    found = deform_conv2d(x, weight, offset * 0, mask, bias, *GEOMETRY, 2, 1, False)
    assert_same_bits(found, F.conv2d(x, weight, bias, STRIDE, PADDING, DILATION, 2))


def test_wild_offsets_and_an_empty_batch():
    x, weight, offset, mask, bias, grad = inputs(F32)
    offset[0], offset[0, :, 0], offset[1, :2, 0, 0] = -1e30, math.inf, math.nan
    found = deform_conv2d(x, weight, offset, mask, bias, *GEOMETRY, 1, 1, True)
    assert_same_bits(found[0], bias[:, None, None].expand(2, 2, 2))
    assert found[1].isnan().flatten().tolist() == [True, False, False, False] * 2
    arguments = x[:0], weight, offset[:0], mask[:0], bias, *GEOMETRY, 1, 1, True
    assert deform_conv2d(*arguments).shape == (0, 2, 2, 2)
    assert not any(g.any() for g in deform_conv2d_backward(grad[:0], *arguments))


@pytest.mark.parametrize(
    ("i", "cause"),
    [(0, "offset must"), (2, "offset must"), (3, "mask must"), (1, "one bias"), (4, "one bias")],
)
def test_bad_shapes_are_named(i, cause):
    tensors = inputs(F32)[:5]
    tensors[i] = tensors[i][:1]
    with pytest.raises(RuntimeError, match=cause):
        deform_conv2d(*tensors, *GEOMETRY, 1, 1, True)
