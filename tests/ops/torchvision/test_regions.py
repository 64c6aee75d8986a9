"""The declared functions, which need no torchvision. `make test-torchvision` calls them by it."""

import math

import pytest
import torch

from samebits.ops.torchvision import region_maxima, region_means
from samebits.ops.torchvision.region_maxima import roi_pool, roi_pool_backward
from samebits.ops.torchvision.region_means import (
    ps_roi_align,
    ps_roi_align_backward,
    ps_roi_pool,
    ps_roi_pool_backward,
    roi_align,
    roi_align_backward,
)
from support.oracles import detection
from support.oracles.oracle import F32, FLOATS, assert_same_bits, data, scattered

pytestmark = pytest.mark.usefixtures("on")

BINS, SCALE = (2, 3), 0.7
ROIS = [
    [1, 0.3, 1.7, 9.1, 6.6],
    [0, -4.2, -3, 20, 15.3],  # beyond every edge
    [1, 5, 5, 5, 5],
    [1, 8, 7, 2, 1],  # its corners are swapped
    [0, 40, 40, 50, 50],
    [0, 2.5 / SCALE, 0, 12.2, 9.9],
]


@pytest.fixture(params=["whole", "in parts"], autouse=True)
def _parts(request, monkeypatch):
    if request.param == "in parts":
        monkeypatch.setattr(region_means, "_TERMS_AT_ONCE", 50)
        monkeypatch.setattr(region_maxima, "_VALUES_AT_ONCE", 50)


def inputs(dtype, channels, outputs):
    x = data(1, 2, channels, 7, 9, dtype=dtype, spread=6)
    x[0, 0, 0, 0], x[1, 1, 3, 4] = math.inf, math.nan
    grad = data(2, len(ROIS), outputs, *BINS, dtype=dtype, spread=6)
    return scattered(x), scattered(torch.tensor(ROIS, dtype=dtype)), scattered(grad)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (3, True), (-1, False), (0, True)])
def test_roi_align(dtype, ratio, aligned):
    x, rois, grad = inputs(dtype, 2, 2)
    axis = detection.bilinear(dtype, SCALE, ratio, aligned)
    means, of_x = detection.region_means(x, rois, grad, axis, False)
    assert_same_bits(roi_align(x, rois, SCALE, *BINS, ratio, aligned), means)
    assert_same_bits(roi_align_backward(grad, rois, SCALE, *BINS, *x.shape, ratio, aligned), of_x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("ratio", [2, -1, None])
def test_position_sensitive_means(dtype, ratio):
    x, rois, grad = inputs(dtype, 12, 2)
    if ratio:
        forward, backward, options = ps_roi_align, ps_roi_align_backward, (SCALE, *BINS, ratio)
        axis = detection.bilinear(dtype, SCALE, ratio, True)
    else:
        forward, backward, options = ps_roi_pool, ps_roi_pool_backward, (SCALE, *BINS)
        axis = detection.whole_pixels(dtype, SCALE, True)
    means, of_x = detection.region_means(x, rois, grad, axis, True)
    found, channels = forward(x, rois, *options)
    assert_same_bits(found, means)
    assert channels.flatten().tolist() == [*range(12)] * len(rois)
    assert_same_bits(backward(grad, rois, channels, *options, *x.shape), of_x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [SCALE, 0.5])
def test_roi_pool(dtype, scale):
    x, rois, grad = inputs(dtype, 9, 9)
    x[:, 2], x[:, 3:6] = -math.inf, x[:, 3:6].round()
    maxima, places, of_x = detection.region_maxima(x, rois, grad, scale)
    found, found_places = roi_pool(x, rois, scale, *BINS)
    assert_same_bits(found, maxima)
    assert found_places.flatten().tolist() == places
    assert_same_bits(roi_pool_backward(grad, rois, found_places, scale, *BINS, *x.shape), of_x)


CALLS = [
    lambda x, rois: roi_align(x, rois, 1.0, *BINS, -1, False),
    lambda x, rois: ps_roi_align(x, rois, 1.0, *BINS, 2)[0],
    lambda x, rois: roi_pool(x, rois, 1.0, *BINS)[0],
    lambda x, rois: ps_roi_pool(x, rois, 1.0, *BINS)[0],
]


@pytest.mark.parametrize("call", CALLS)
def test_a_region_is_the_same_alone_and_in_any_layout(call):
    """Few regions of a large image are read where they lie, and many from a copy."""
    x, rois = data(3, 2, 48, 30, 31), torch.tensor(ROIS * 30)
    together = call(x, rois)
    for layout in x, scattered(x), x.to(memory_format=torch.channels_last):
        assert_same_bits(call(layout, rois[:1]), together[:1])


@pytest.mark.parametrize("call", CALLS[:2])
def test_a_flat_image_stays_flat(call):
    x = torch.full((2, 6, 12, 12), 0.1)
    assert call(x, torch.tensor(ROIS[:1])).unique().tolist() == [x.max().item()]


@pytest.mark.parametrize("call", CALLS)
def test_wild_and_empty_inputs(call):
    x, wild = data(4, 1, 6, 5, 5), [math.nan, math.inf, -math.inf, 1e30, -1e30, 1e9, -1e9, 2]
    rois = torch.tensor([[0, a, a, b, b] for a in wild for b in wild])
    assert call(x, rois).isfinite().all()
    assert not call(x, rois)[: len(wild)].any()  # a region at NaN has no pixels
    assert len(call(x, rois[:0])) == call(x[:, :0], rois).numel() == 0
    assert not call(x[:, :, :0], rois).any()


@pytest.mark.parametrize("call", CALLS)
def test_bad_input_is_named(call):
    x, rois = data(4, 2, 6, 5, 5), torch.tensor(ROIS)
    for image in -1, 2, math.nan:
        with pytest.raises(RuntimeError, match="batch index"):
            call(x, torch.tensor([[image, 0, 0, 1, 1]], dtype=F32))
    for arguments, cause in [
        ((x[0], rois), r"\(N, C, H, W\)"),
        ((x, rois[:, 1:]), r"\(K, 5\)"),
        ((x, rois.double()), "one float dtype"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            call(*arguments)
