"""Intersections of boxes over their unions, and the suppression of boxes that overlap."""

import math

import numpy as np
import torch
from torch import Tensor

from samebits.ops.define.declare import formula, refuse, require_safe
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, round_number, working_dtype
from samebits.primitives.elementwise import Formula, cast, wide_formula
from samebits.primitives.expression import (
    Value,
    clamp,
    cos,
    fmod,
    maximum,
    minimum,
    nearest,
    row_max,
    sin,
    where,
)

_BLOCK = 256  # boxes that are compared with each other in one pass

_area = Formula(lambda x1, y1, x2, y2: (x2 - x1) * (y2 - y1))


def _exceeds(threshold: Value, *boxes: Value) -> Value:
    a, b = boxes[:5], boxes[5:]
    width, height = (maximum(minimum(a[d + 2], b[d + 2]) - maximum(a[d], b[d]), 0) for d in (0, 1))
    shared = width * height
    return shared / (a[4] + b[4] - shared) > threshold


_overlaps = Formula(_exceeds)
_overlaps_any = Formula(lambda *operands: row_max(_exceeds(*operands)))


def _survivors(overlaps: Tensor) -> list[int]:
    """Takes the rows of a square matrix in turn. One that is left removes those that it marks."""
    marks = np.packbits(overlaps.cpu().numpy() != 0, axis=1, bitorder="little")
    rows, length, removed, kept = marks.tobytes(), marks.shape[1], 0, []
    for i in range(len(marks)):
        if not removed >> i & 1:
            kept.append(i)
            removed |= int.from_bytes(rows[i * length : (i + 1) * length], "little")
    return kept


def _rounded_down(threshold: float, dtype: torch.dtype) -> float:
    """A ratio in `dtype` is above this just if it is above the threshold itself."""
    near = round_number(threshold, dtype)
    return float(np.nextafter(np.float32(near), np.float32("-inf"))) if near > threshold else near


@formula("torchvision::nms")
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """From the highest score down, with ties to the lowest index, a box is kept unless
    shared / (area + other area - shared) with a kept one is above the threshold, which is not
    rounded.
    """
    require_safe(boxes.ndim == 2 and boxes.shape[1] == 4, "boxes must have the shape (N, 4)")
    require_safe(scores.shape == boxes.shape[:1], "there must be one score for each box")
    require_safe({boxes.dtype, scores.dtype} <= {*FLOATS}, "boxes and scores must be floats")
    dtype, order = working_dtype(boxes.dtype), scores.sort(stable=True, descending=True)[1]
    threshold = _rounded_down(threshold, dtype)
    with bypass():  # integers and copies
        corners = cast(boxes.index_select(0, order), dtype).unbind(1)
        kept, table = [order[:0]], torch.stack([*corners, _area(*corners)])
        while len(order):
            block, rest = table[:, :_BLOCK], table[:, _BLOCK:]
            overlaps = _overlaps(threshold, *block[..., None], *block, dtype=dtype)
            chosen = torch.tensor(_survivors(overlaps), device=order.device)
            kept.append(order.index_select(0, chosen))
            if len(order) <= _BLOCK:
                break
            winners = block.index_select(1, chosen)
            lost = _overlaps_any(threshold, *winners[..., None], *rest, dtype=dtype, dim=0)
            left = (lost[0] == 0).nonzero()[:, 0]
            order, table = order[_BLOCK:].index_select(0, left), rest.index_select(1, left)
        return torch.cat(kept)


refuse("torchvision::qnms torchvision::qroi_align", "it is for quantised tensors")


@wide_formula
def _direction(degrees: Value) -> tuple[Value, Value]:
    """The cosine and the sine, which are 0 or +-1 at the multiples of 90."""
    degrees = fmod(degrees, 360)
    quarters = nearest(degrees / 90)
    angle, quarters = (degrees - 90 * quarters) * (math.pi / 180), fmod(quarters + 4, 4)
    c, s = cos(angle), sin(angle)
    is_odd, sign = fmod(quarters, 2), where(quarters < 2, 1, -1)
    return sign * where(is_odd, -s, c), sign * where(is_odd, c, s)


def _under_edge(start: tuple[Value, Value], end: tuple[Value, Value], w: Value, h: Value) -> Value:
    """The integral of clamp(y, -h, h) by x, along the part of an edge where |x| <= w."""
    (x0, y0), (x1, y1) = start, end
    left, right, slope = clamp(x0, -w, w), clamp(x1, -w, w), (y1 - y0) / (x1 - x0)
    a, b = y0 + (left - x0) * slope, y1 + (right - x1) * slope
    p, q = clamp(a, -h, h), clamp(b, -h, h)
    mean = where(p == q, p, (p * (p - a) + (q - p) * (p + q) * 0.5 + q * (b - q)) / (b - a))
    return where(left == right, 0, (right - left) * mean)


@wide_formula
def _rotated_overlap(*boxes: Value) -> Value:
    """In the frame of the second box, by Green's theorem over the edges of the first.

    Angles turn anticlockwise in an image, whose y points down.
    """
    xa, ya, wa, ha, ca, sa, xb, yb, wb, hb, cb, sb = boxes
    areas = wa * ha, wb * hb
    wa, ha, wb, hb = (abs(side) * 0.5 for side in (wa, ha, wb, hb))
    dx, dy, c, s = xa - xb, ya - yb, ca * cb + sa * sb, sa * cb - ca * sb
    x, y = dx * cb - dy * sb, dx * sb + dy * cb
    ux, uy, vx, vy = wa * c, -wa * s, ha * s, ha * c
    px, py, qx, qy = ux + vx, uy + vy, ux - vx, uy - vy
    corners = (x + px, y + py), (x + qx, y + qy), (x - px, y - py), (x - qx, y - qy)
    first, *others = (_under_edge(corners[i - 1], corners[i], wb, hb) for i in range(4))
    shared = sum(others, first)
    # The integrals of boxes that lie apart cancel only to rounding. Some side separates those.
    is_apart = (abs(x) >= wb + abs(ux) + abs(vx)) | (abs(y) >= hb + abs(uy) + abs(vy))
    is_apart |= abs(dx * ca - dy * sa) >= wa + wb * abs(c) + hb * abs(s)
    is_apart |= abs(dx * sa + dy * ca) >= ha + wb * abs(s) + hb * abs(c)
    ratio = clamp(shared / (areas[0] + areas[1] - shared), 0, 1)
    return where(is_apart | (minimum(*areas) < 1e-14), 0, ratio)


@formula("torchvision::box_iou_rotated")
def box_iou_rotated(first: Tensor, second: Tensor) -> Tensor:
    """shared / (area + other area - shared) in float64, rounded to float32. The shared area is an
    integral along the first box's edges. Boxes that lie apart, or an area below 1e-14, give +0.
    """
    require_safe(first.shape[1:] == second.shape[1:] == (5,), "boxes must have the shape (N, 5)")
    require_safe({first.dtype, second.dtype} <= {*FLOATS}, "boxes must be floats")
    operands: list[Tensor] = []
    for boxes in first[:, None], second:
        *place, degrees = boxes.unbind(-1)
        operands += [*place, *_direction(degrees, dtype=(torch.float64,) * 2)]
    return _rotated_overlap(*operands, dtype=torch.float32)
