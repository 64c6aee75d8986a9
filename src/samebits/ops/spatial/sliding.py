"""Sliding windows as strided views, and the phases into which their transpose falls."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.declare import require
from samebits.ops.spatial.caching import keep_small


class Slide(NamedTuple):
    """Tap k of window m < length, along one dimension, reads start + m * stride + k * dilation."""

    start: int
    length: int
    stride: int
    taps: int
    dilation: int

    @property
    def end(self) -> int:
        return self.start + (self.length - 1) * self.stride + (self.taps - 1) * self.dilation + 1


Slides = tuple[Slide, ...]


def per_dimension(values: Sequence[int], dims: int, name: str, least: int) -> tuple[int, ...]:
    require(len(values) in (1, dims), f"expected 1 or {dims} values for {name}")
    require(min(values) >= least, f"{name} must be at least {least}")
    return tuple(values) * (dims // len(values))


def _overhang(sizes: Sequence[int], slides: Slides) -> list[int]:
    """The padding that the windows need, from the last dimension to the first."""
    pairs = zip(reversed(sizes), reversed(slides), strict=False)
    return [max(n, 0) for size, slide in pairs for n in (-slide.start, slide.end - size)]


def windows(x: Tensor, slides: Slides) -> Tensor:
    """A view (*leading, *taps, *windows) of x, padded with zeros where the windows leave it."""
    padding = _overhang(x.shape, slides)
    if any(padding):
        x = torch.constant_pad_nd(x, padding)
    lead, strides = x.ndim - len(slides), x.stride()
    pairs = list(zip(slides, strides[lead:], strict=True))
    return x.as_strided(
        (*x.shape[:lead], *[s.taps for s in slides], *[s.length for s in slides]),
        (*strides[:lead], *[s.dilation * n for s, n in pairs], *[s.stride * n for s, n in pairs]),
        x.storage_offset() + sum(max(s.start, 0) * n for s, n in pairs),
    )


@keep_small
def presence(sizes: Sequence[int], slides: Slides, device: torch.device) -> Tensor | None:
    """(*taps, *windows): False at padding. None if there is none."""
    if not any(_overhang(sizes, slides)):
        return None
    return windows(torch.ones(tuple(sizes), dtype=torch.bool, device=device), slides)


class Phase(NamedTuple):
    """Positions that the same taps reach, from windows that move along with them.

    For w < width, m < length and j < taps, position first + w + m * stride is tap
    first_tap + w + j * tap_step of window last_window + m - j * window_step.
    """

    first: int
    width: int
    length: int
    taps: int
    first_tap: int
    tap_step: int
    last_window: int
    window_step: int

    def over_windows(self) -> Slide:
        """The windows of each position, from its last tap to its first."""
        start = self.last_window - (self.taps - 1) * self.window_step
        return Slide(start, self.length, 1, self.taps, self.window_step)

    def over_reversed_windows(self, count: int) -> Slide:
        """The same, first tap first, where the positions and the `count` windows are reversed."""
        return Slide(
            count - self.last_window - self.length, self.length, 1, self.taps, self.window_step
        )


@functools.lru_cache(maxsize=256)
def phases(size: int, slide: Slide) -> list[Phase]:
    """Splits `size` positions by their remainder modulo the stride, and joins like neighbours."""
    start, _, stride, taps, dilation = slide
    common = math.gcd(stride, dilation)
    step = stride // common
    first_taps = {(start + k * dilation) % stride: k for k in range(min(taps, step))}
    result: list[Phase] = []
    for position in range(min(stride, size)):
        tap = first_taps.get(position, taps)
        reach = len(range(tap, taps, step))
        window = (position - start - tap * dilation) // stride if reach else 0
        count = len(range(position, size, stride))
        last = result[-1] if result else None
        if (
            last
            and (last.length, last.taps, last.last_window) == (count, reach, window)
            and (not reach or last.first_tap + last.width == tap)
        ):
            result[-1] = last._replace(width=last.width + 1)
        else:
            result.append(Phase(position, 1, count, reach, tap, step, window, dilation // common))
    return result


def positions(x: Tensor, chosen: Sequence[Phase], slides: Slides) -> Tensor:
    """The view (*leading, *widths, *counts) of the positions of one phase in each dimension."""
    spans = zip(chosen, slides, strict=True)
    return windows(x, tuple(Slide(p.first, p.length, s.stride, p.width, 1) for p, s in spans))
