"""Philox streams: an element's value is a function of a 64-bit key and its position alone.

docs/random.md defines them. A key has 2^64 independent streams, and a tensor takes the positions
0, 1, 2 and so on of one of them in row-major order, whatever its strides.
"""

import enum
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.primitives import backend
from samebits.primitives.bypass import bypass


class Distribution(enum.IntEnum):
    UNIFORM = 0  # this and the next two are the standard ones, in float64
    NORMAL = 1
    EXPONENTIAL = 2
    BERNOULLI = 3  # 1 with probability p, in any dtype


def fill(
    out: Tensor,
    key: int,
    distribution: Distribution,
    p: float = 0.5,
    *,
    stream: int = 0,
    starts: Tensor | None = None,
) -> Tensor:
    """Draws every element of `out`, and returns it.

    Given the int64 tensor `starts`, `out` is as many rows of equal length, and each of them takes
    consecutive positions from its start on.
    """
    is_plain = out.is_contiguous() and out.data_ptr() % out.element_size() == 0
    drawn = out if is_plain else out.new_empty(out.shape)
    backend.of(out).draw(drawn, key, stream, distribution, p, starts)
    return out if is_plain else out.copy_(drawn)


def blocks(keys: Tensor, count: int) -> Tensor:
    """For (..., 2) int64 keys and counters, (..., count, 2): the halves of as many blocks of each
    key's stream 0, from that counter on. It wraps at 2^64.
    """
    out = keys.new_empty((*keys.shape[:-1], count, 2))
    if out.numel():
        backend.of(keys).philox_blocks(out, keys.contiguous())
    return out


def _starts(
    parts: Sequence[range], shape: Sequence[int], last: int, device: torch.device
) -> Tensor:
    """The position of each row, where a row spans the dimensions from `last` on."""
    positions = None
    for d, part in enumerate(parts[: last + 1]):
        stride, count = math.prod(shape[d + 1 :]), len(part) if d < last else 1
        first = part.start * stride
        steps = torch.arange(first, first + count * stride, stride, device=device)
        positions = steps if positions is None else positions[..., None] + steps
    assert positions is not None
    return positions


def keep_mask(
    keys: Sequence[int],
    p: float,
    shape: Sequence[int],
    index: Sequence[slice],
    device: torch.device,
) -> Tensor:
    """`mask[index]`, where `mask` is what dropout with probability p keeps of a tensor of `shape`.

    `index` has a slice of step 1 for each leading dimension. Only that part is computed. Several
    keys share the tensor in equal parts, each of which starts at position 0 of its own stream.
    """
    whole = [slice(None)] * (len(shape) - len(index))
    parts = [range(size)[part] for size, part in zip(shape, [*index, *whole], strict=True)]
    if any(part.step != 1 for part in parts):
        raise ValueError("a slice of a dropout mask must have step 1")
    mask = torch.empty([len(part) for part in parts], dtype=torch.bool, device=device)
    if not mask.numel():
        return mask
    # Trailing dimensions that are taken whole join the last one that is not in a single row.
    last = max((d for d, part in enumerate(parts) if len(part) != shape[d]), default=0)
    if len(keys) == 1:
        with bypass():
            starts = _starts(parts, shape, last, device)
        return fill(mask, keys[0], Distribution.BERNOULLI, 1 - p, starts=starts)
    share = math.prod(shape) // len(keys)
    while share % math.prod(shape[last:]):  # no row may have two keys
        last += 1
    with bypass():
        starts = _starts(parts, shape, last, torch.device("cpu")).view(-1)
        counts = (starts // share).bincount(minlength=len(keys)).tolist()
        rows = mask.view(len(starts), -1).split(counts)
        own_starts = (starts % share).to(device, non_blocking=True).split(counts)
    for key, own_rows, own in zip(keys, rows, own_starts, strict=True):
        if len(own):
            fill(own_rows, key, Distribution.BERNOULLI, 1 - p, starts=own)
    return mask
