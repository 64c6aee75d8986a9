"""Histograms: counts and weights add exactly."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import along
from samebits.ops.define.declare import Defer, exact, formula, require
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, is_integral, round_number, working_dtype
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, where

Range = Sequence[float] | None


def _totals(bins: Tensor, weights: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    return sums.scatter_total(weights.new_zeros(()).expand(count), 0, bins, weights, dtype=dtype)


@exact("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor | Defer:
    """The count, or the sum of the weights, of each value."""
    if weights is None or not x.numel():
        return Defer()
    require(weights.shape == x.shape, "expected one weight for each value")
    with bypass():
        count = len(x.bincount(minlength=minlength))
    dtype = torch.float32 if weights.dtype is torch.float32 else torch.float64
    return _totals(x.long(), weights.to(dtype), count, dtype)


def _require_range(low: float, high: float) -> None:
    require(math.isfinite(low) and math.isfinite(high), f"the range [{low}, {high}] is not finite")
    require(low <= high, "max must not be smaller than min")


@Formula
def _position(x: Value, low: Value, high: Value, bins: Value, scale: Value) -> Value:
    """Where x lies, counted in bins from the first; -1 outside them."""
    position = (x * scale - low * scale) * bins / (high * scale - low * scale)
    middle = bins / 2  # of a range that is too far out to be widened by 1
    return where((x >= low) & (x <= high), where(low == high, middle, position), -1)


@formula("histc")
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """Exact counts of the bins floor((x - min) * bins / (max - min)); max is in the last."""
    if x.is_cuda and is_integral(x.dtype):  # which PyTorch takes only there
        return histc(x.double(), bins, low, high).to(x.dtype)
    if x.dtype not in FLOATS:
        raise NotImplementedError
    require(bins > 0, "bins must be > 0")
    if low == high and x.numel():
        low, high = (end.item() for end in x.aminmax())
    if low == high:
        low, high = low - 1, high + 1
    dtype = working_dtype(x.dtype)
    low, high = round_number(low, dtype), round_number(high, dtype)
    _require_range(low, high)
    overflows = (high - low) * bins > torch.finfo(dtype).max / 2
    position = _position(
        x, low, high, bins, float.fromhex("0x1p-64") if overflows else 1, dtype=dtype
    )
    chosen = cast(position, torch.int64).flatten()
    with bypass():
        counts = chosen.clamp_(max=bins - 1).add_(1).bincount(minlength=bins + 1)[1:]
    return cast(counts, x.dtype)


def _require_points(x: Tensor, count: int) -> None:
    require(x.dtype in FLOATS, "expected floating-point values")
    require(x.ndim >= 2 and x.shape[-1] == count, "expected bins for each coordinate of the points")


@exact("_histogramdd_bin_edges")
def bin_edges(x: Tensor, bins: Sequence[int], *, range: Range = None, **_: Any) -> list[Tensor]:
    """`linspace` over the range, which is widened by 1/2 on each side if it is one point."""
    _require_points(x, len(bins))
    require(all(count > 0 for count in bins), "bins must be > 0")
    if range is None:
        range = [0, 1] * len(bins)
        if x.numel():
            range = torch.stack(x.flatten(0, -2).aminmax(dim=0), 1).flatten().tolist()
    edges = []
    for count, low, high in zip(bins, range[::2], range[1::2], strict=True):
        _require_range(low, high)
        ends = (low - 0.5, high + 0.5) if low == high else (low, high)
        edges.append(torch.linspace(*ends, count + 1, dtype=x.dtype, device=x.device))
    return edges


@formula("_histogramdd_from_bin_tensors")
def histogram_between(
    x: Tensor, edges: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    """Exact totals. A density divides them by their sum and then by each width, in float64."""
    _require_points(x, len(edges))
    require(all(e.dtype is x.dtype and e.ndim == 1 and len(e) > 1 for e in edges), "bad bin edges")
    shape = [len(e) - 1 for e in edges]
    count, points = math.prod(shape), x.reshape(math.prod(x.shape[:-1]), len(edges))
    with bypass():
        bins = torch.zeros(len(points), dtype=torch.int64, device=x.device)
        inside = torch.ones_like(bins, dtype=torch.bool)
        for line, e in zip(points.T.contiguous(), edges, strict=True):
            found = torch.searchsorted(e.contiguous(), line, right=True).sub_(1)
            bins = found.clamp_(0, len(e) - 2).add_(bins, alpha=len(e) - 1)
            inside &= (line >= e[0]) & (line <= e[-1])
        bins.masked_fill_(~inside, count)
    dtype = torch.float64 if density else x.dtype
    if weight is None:
        totals = cast(bins.bincount(minlength=count + 1), dtype)
    else:
        require(weight.dtype is x.dtype, "the weights must have the dtype of the values")
        require((weight.shape or (1,)) == x.shape[:-1], "expected one weight for each point")
        totals = _totals(bins, weight.flatten(), count + 1, dtype)
    totals = totals[:count].view(shape)
    if density:
        totals = totals / totals.sum()
        for d, e in enumerate(edges):
            totals = totals / along(e.double().diff(), d, len(edges))
    return totals.to(x.dtype, copy=True)


@formula("_histogramdd_from_bin_cts")
def histogram_of_points(
    x: Tensor, bins: Sequence[int], *, range: Range = None, **options: Any
) -> Tensor:
    """Exact totals. A density divides them by their sum and then by each width, in float64."""
    return histogram_between(x, bin_edges(x, bins, range=range), **options)


@formula("histogram.bin_ct", "histogram.bins_tensor")
def histogram(
    x: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Range = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    """Exact totals. A density divides them by their sum and then by each width, in float64."""
    points, weight = x.reshape(-1, 1), None if weight is None else weight.flatten()
    edges = [bins.clone()] if isinstance(bins, Tensor) else bin_edges(points, [bins], range=range)
    return histogram_between(points, edges, weight=weight, density=density), edges[0]
