import math

import pytest
import torch

from samebits.ops.torchvision import boxes as module
from samebits.ops.torchvision.boxes import box_iou_rotated, nms
from support.oracles import detection
from support.oracles.oracle import F32, F64, FLOATS, assert_same_bits, data, scattered

pytestmark = pytest.mark.usefixtures("on")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("threshold", "block"), [(0.2, 256), (1 / 3, 9), (0.0, 1), (-1.0, 9)])
def test_nms(monkeypatch, dtype, threshold, block):
    """Whole coordinates put many ratios on the threshold, and the scores tie."""
    monkeypatch.setattr(module, "_BLOCK", block)
    corners = data(1, 45, 2, dtype=dtype, exp=2)
    boxes = torch.cat([corners, corners + data(2, 45, 2, dtype=dtype, exp=2).abs()], 1)
    boxes[15:] = boxes[15:].round()
    scores = data(3, 45, dtype=dtype, exp=2).round()
    found = nms(scattered(boxes), scattered(scores), threshold)
    assert found.tolist() == detection.nms(boxes, scores, threshold)


@pytest.mark.parametrize(("tenths", "kept"), [(2, [0]), (3, [0]), (5, [0, 1]), (7, [0, 1])])
def test_nms_does_not_round_its_threshold(tenths, kept):
    """In float32, 2/10 and 3/10 round upwards and 7/10 downwards."""
    boxes = torch.tensor([[0.0, 0, 10, 1], [0, 0, tenths, 1]])
    assert nms(boxes, torch.ones(2), tenths / 10).tolist() == kept


def test_nms_with_nans_and_without_boxes():
    boxes = torch.tensor([[0, 0, 2, 2], [0, 0, 2, math.nan], [0, 0, 2, 2]])
    assert nms(boxes, torch.tensor([1, 2, math.nan]), 0.5).tolist() == [2, 1]
    assert_same_bits(nms(boxes[:0], boxes[:0, 0], 0.5), torch.arange(0))
    with pytest.raises(RuntimeError, match="one score for each box"):
        nms(boxes, boxes[0], 0.5)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_rotated_overlaps_are_the_true_ratios_rounded(dtype):
    """The formula works in float64, so on these inputs its error never reaches float32."""
    boxes = data(1, 14, 5, dtype=dtype) * torch.tensor([4, 4, 8, 8, 500], dtype=dtype)
    boxes[:, 2:4] = boxes[:, 2:4].abs()
    boxes[:4] = torch.tensor(
        [[0, 0, 4, 2, 0], [0, 0, 2, 4, 90], [4, 0, 4, 2, 180], [0, 0, 4, 2, 45]]
    )
    rows = boxes.tolist()
    wanted = torch.tensor([[detection.rotated_overlap(a, b) for b in rows] for a in rows])
    assert 30 < wanted.count_nonzero() < 170
    assert_same_bits(box_iou_rotated(scattered(boxes), boxes), wanted)
