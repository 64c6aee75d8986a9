"""Means over windows, and their gradients, which are exact sums of quotients."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, exact, require
from samebits.ops.reductions.quotients import LARGEST_DENOMINATOR, multipliers, scatter_quotients
from samebits.ops.spatial.caching import keep_small
from samebits.ops.spatial.layout import empty, format_of, in_format
from samebits.ops.spatial.links import as_rows, counting, from_rows, joined, outer_product, summed
from samebits.ops.spatial.sliding import Slide, Slides, per_dimension, phases, positions, windows
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS

Sizes = Sequence[int]


class Ranges(NamedTuple):
    """The windows along one dimension."""

    starts: Tensor
    lengths: Tensor


def _require_planes(x: Tensor, dims: int) -> None:
    require(1 <= x.ndim - dims <= 2, f"expected {dims + 1} or {dims + 2} dimensions")
    require(min(x.shape[-dims:]) > 0, "a spatial dimension is empty")


def _format(x: Tensor, dims: int) -> torch.memory_format:
    return format_of(x) if (dims, x.ndim) == (2, 4) else torch.contiguous_format


def _slides(x: Tensor, dims: int, kernel: Sizes, stride: Sizes, pad: Sizes, ceil: bool) -> Slides:
    _require_planes(x, dims)
    require(x.shape[-dims - 1] > 0, "there are no channels")
    slides = []
    for size, taps, step, before in zip(
        x.shape[-dims:],
        per_dimension(kernel, dims, "kernel_size", 1),
        per_dimension(stride or kernel, dims, "stride", 1),
        per_dimension(pad, dims, "padding", 0),
        strict=True,
    ):
        require(before <= taps // 2, "the padding exceeds half the kernel")
        count = (size + 2 * before - taps + (step - 1) * ceil) // step + 1
        count -= (count - 1) * step >= size + before  # a window may not start in the padding
        require(count > 0 and (dims < 3 or size >= taps), "the input is smaller than the kernel")
        slides.append(Slide(-before, count, step, taps, 1))
    return tuple(slides)


def _ranges(size: int, slide: Slide, device: torch.device, margin: int = 0) -> Ranges:
    """The windows, cut off `margin` positions outside the input."""
    starts = torch.arange(slide.length, device=device) * slide.stride + slide.start
    ends, starts = (starts + slide.taps).clamp(max=size + margin), starts.clamp(min=-margin)
    return Ranges(starts, ends - starts)


@keep_small
def _divisors(
    sizes: Sizes, slides: Slides, counts_padding: bool, device: torch.device
) -> tuple[int | Tensor, int]:
    """Each window's divisor, as one number if they agree, and their least common multiple."""
    lengths = [
        _ranges(size, slide, device, -slide.start * counts_padding).lengths
        for size, slide in zip(sizes, slides, strict=True)
    ]
    distinct = [axis.unique_consecutive().tolist() for axis in lengths]
    common = math.prod(math.lcm(*axis) for axis in distinct)
    return common if all(len(axis) == 1 for axis in distinct) else outer_product(lengths), common


def _all_links(axes: list[Ranges], sizes: Sizes) -> tuple[Tensor, Tensor, Tensor]:
    """The window and the position of every membership, and each window's size."""
    owners, members = [], []
    for starts, lengths in axes:
        window = torch.repeat_interleave(lengths)
        owners.append(window)
        members.append(
            counting(len(window), window) + (starts + lengths - lengths.cumsum(0))[window]
        )
    return (
        joined(owners, [len(axis.starts) for axis in axes]),
        joined(members, sizes),
        outer_product([axis.lengths for axis in axes]).reshape(-1),
    )


def _means(x: Tensor, slides: Slides, divisor: int | Tensor) -> Tensor:
    dims, view = len(slides), windows(x, slides)
    if _format(x, dims) is torch.contiguous_format:
        return sums.total(view, range(-2 * dims, -dims), divisor=divisor)
    divisor = divisor if isinstance(divisor, int) else divisor[..., None]
    return sums.total(view.movedim(1, -1), range(1, 1 + dims), divisor=divisor).movedim(-1, 1)


def _shares(grad: Tensor, x: Tensor, slides: Slides, divisor: int | Tensor, common: int) -> Tensor:
    """Each position's sum of grad / divisor over its windows, over the denominator `common`."""
    dims = len(slides)
    sizes, lead = x.shape[-dims:], x.ndim - dims
    if not isinstance(divisor, int) and common > LARGEST_DENOMINATOR:
        axes = [_ranges(n, slide, x.device) for n, slide in zip(sizes, slides, strict=True)]
        window, position, _ = _all_links(axes, sizes)
        return _scattered_shares(grad, x, dims, window, position, divisor.reshape(-1))
    weights = None if isinstance(divisor, int) else multipliers(common, divisor)
    out = empty(x.shape, x, _format(x, dims))
    for chosen in itertools.product(*map(phases, sizes, slides)):
        target = positions(out, chosen, slides)
        if not all(p.taps for p in chosen):
            target.zero_()
            continue
        sources, taps = tuple(p.over_windows() for p in chosen), range(lead, lead + dims)
        terms = windows(grad, sources)
        if weights is None:
            target.copy_(sums.total(terms, taps, keepdim=True, divisor=common))
        else:
            factors = windows(weights, sources)
            target.copy_(sums.dot(terms, factors, taps, keepdim=True, divisor=common))
    return out


def _scattered_shares(
    grad: Tensor, x: Tensor, dims: int, window: Tensor, position: Tensor, divisors: Tensor
) -> Tensor:
    count = math.prod(x.shape[-dims:])
    rows = scatter_quotients(count, position, as_rows(grad, dims), window, divisors[window])
    return in_format(from_rows(rows, x.shape), _format(x, dims))


def _overridden(x: Tensor, override: int) -> tuple[Tensor, int]:
    require(override != 0, "the divisor must not be zero")
    return (x, override) if override > 0 else (-x, -override)


def _require_gradient(grad: Tensor, x: Tensor, sizes: Sizes) -> None:
    require(grad.shape == (*x.shape[: -len(sizes)], *sizes), "the gradient has the wrong shape")
    require(grad.dtype is x.dtype, "the gradient has the wrong dtype")


@keep_small
def _adaptive_links(
    sizes: Sizes, counts: Sizes, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    axes = []
    for size, count in zip(sizes, counts, strict=True):
        edges = torch.arange(count, device=device) * size
        starts = edges // count
        axes.append(Ranges(starts, (edges + size + count - 1) // count - starts))
    return _all_links(axes, sizes)


def _even_slides(sizes: Sizes, counts: Sizes) -> Slides | None:
    """Adaptive windows that tile the input."""
    if any(size % count for size, count in zip(sizes, counts, strict=True)):
        return None
    return tuple(Slide(0, m, n // m, n // m, 1) for n, m in zip(sizes, counts, strict=True))


def _declare(dims: int) -> None:
    @exact(f"avg_pool{dims}d")
    def average(
        x: Tensor,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        ceil_mode: bool = False,
        counts_padding: bool = True,
        override: int | None = None,
    ) -> Tensor:
        """The window's sum over its count."""
        if x.dtype is torch.int64 and override == -1:  # the smallest sum over -1 would trap
            pool = getattr(torch.ops.aten, f"avg_pool{dims}d").default
            return -pool(x, kernel, stride, padding, ceil_mode, counts_padding, 1)
        if x.dtype not in FLOATS:
            raise NotImplementedError
        slides = _slides(x, dims, kernel, stride, padding, ceil_mode)
        if override is None:
            return _means(
                x, slides, _divisors(x.shape[-dims:], slides, counts_padding, x.device)[0]
            )
        x, override = _overridden(x, override)
        return _means(x, slides, override)

    @exact(f"avg_pool{dims}d_backward")
    def average_backward(
        grad: Tensor,
        x: Tensor,
        kernel: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        counts_padding: bool,
        override: int | None,
    ) -> Any:
        """The sum of gradient / count over the windows that hold each element."""
        if x.dtype not in FLOATS:
            raise NotImplementedError
        slides = _slides(x, dims, kernel, stride, padding, ceil_mode)
        _require_gradient(grad, x, [slide.length for slide in slides])
        if override is None:
            divisors = _divisors(x.shape[-dims:], slides, counts_padding, x.device)
            return _shares(grad, x, slides, *divisors)
        grad, override = _overridden(grad, override)
        return _shares(grad, x, slides, override, override)

    @exact(f"_adaptive_avg_pool{dims}d")
    def adaptive(x: Tensor, counts: Sizes) -> Tensor:
        """The window's sum over its count."""
        if x.dtype not in FLOATS:
            raise NotImplementedError
        _require_planes(x, dims)
        require(len(counts) == dims and min(counts) >= 0, f"expected {dims} output sizes")
        sizes = x.shape[-dims:]
        if 0 in counts:
            return x.new_empty(*x.shape[:-dims], *counts)
        if slides := _even_slides(sizes, counts):
            return _means(x, slides, math.prod(slide.taps for slide in slides))
        window, position, lengths = _adaptive_links(sizes, tuple(counts), x.device)
        return in_format(summed(x, dims, counts, window, position, lengths), _format(x, dims))

    @exact(f"_adaptive_avg_pool{dims}d_backward")
    def adaptive_backward(grad: Tensor, x: Tensor) -> Any:
        """The sum of gradient / count over the windows that hold each element."""
        if x.dtype not in FLOATS:
            raise NotImplementedError
        _require_planes(x, dims)
        _require_planes(grad, dims)
        sizes, counts = x.shape[-dims:], grad.shape[-dims:]
        _require_gradient(grad, x, counts)
        if slides := _even_slides(sizes, counts):
            length = math.prod(slide.taps for slide in slides)
            return _shares(grad, x, slides, length, length)
        links = _adaptive_links(sizes, counts, x.device)
        return _scattered_shares(grad, x, dims, *links)

    @exact(f"adaptive_avg_pool{dims}d", on="autograd")
    def adaptive_without_shortcut(x: Tensor, counts: Sizes) -> Tensor | Defer:
        """The window's sum over its count, also for a single window, where PyTorch takes a mean."""
        is_plain = x.layout is torch.strided and x.dtype in FLOATS
        if list(counts) != [1] * dims or not is_plain or 0 in x.shape[-dims:]:
            return Defer()
        return getattr(torch.ops.aten, f"_adaptive_avg_pool{dims}d").default(x, counts)


_declare(2)
_declare(3)
