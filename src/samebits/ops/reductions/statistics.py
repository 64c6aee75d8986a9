"""Composites whose steps PyTorch has changed between versions."""

import warnings
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require, require_all, untouched
from samebits.primitives.dtypes import is_integral

_ROUNDINGS = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}


def _ranks(ordered: Tensor, q: Tensor, skips_nan: bool) -> Tensor:
    """Where the quantiles lie in each sorted row, whose NaNs come last."""
    last = ordered.shape[-1] - 1
    if last >= 2**24:  # float32 cannot count that far
        q = q.double()
    if skips_nan:
        ranks = q * (ordered.isnan().logical_not().sum(-1, keepdim=True) - 1)
        return ranks.masked_fill(ranks < 0, 0)
    ranks, has_nan = torch.broadcast_tensors(q * last, ordered.isnan().any(-1, keepdim=True))
    return ranks.masked_fill(has_nan, last)


def _quantile(
    x: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Tensor:
    require(x.numel() and x.dtype in (torch.float32, torch.float64), "expected some floats")
    require(interpolation in ("linear", "midpoint", *_ROUNDINGS), "unknown interpolation")
    if not isinstance(q, Tensor):
        require(0 <= q <= 1, "q must be in the range [0, 1]")
        q = torch.scalar_tensor(q, dtype=x.dtype, device=x.device)
    elif type(q) is Tensor and torch.func.debug_unwrap(q) is q and not q.is_meta:
        require_all((q >= 0) & (q <= 1), "q values must be in the range [0, 1]")
    require(q.ndim <= 1 and (q.dtype, q.device) == (x.dtype, x.device), "q must be a like vector")
    if dim is None:
        rows = x.reshape(*[1] * (x.ndim * keepdim), -1)
    else:
        rows = x.movedim(dim, -1) if x.ndim else x.squeeze(dim).unsqueeze(0)
        rows = rows.unsqueeze(dim % x.ndim) if keepdim and x.ndim else rows
    ordered = rows.sort().values
    ranks = _ranks(ordered, q, skips_nan)
    if interpolation in _ROUNDINGS:
        values = ordered.gather(-1, _ROUNDINGS[interpolation](ranks).long())
    else:
        below = ranks.long()
        values = ordered.gather(-1, below)
        weights = torch.full_like(ranks, 0.5) if interpolation == "midpoint" else ranks - below
        values = values.lerp(ordered.gather(-1, ranks.ceil().long()), weights.to(x.dtype))
    return values.movedim(-1, 0) if q.ndim else values.squeeze(-1)


@formula("quantile", "quantile.scalar", on="autograd")
def quantile(
    x: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`lerp` between the sorted values on either side of q * (count - 1), in the input's dtype."""
    return _quantile(x, q, dim, keepdim, interpolation, skips_nan=False)


@formula("nanquantile", "nanquantile.scalar", on="autograd")
def nanquantile(
    x: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the values that are not NaN."""
    return _quantile(x, q, dim, keepdim, interpolation, skips_nan=True)


@untouched("combinations", on="autograd")
def combinations(x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Reads by index. The gradient is an exact sum for each column, added from the last on."""
    require(x.ndim == 1 and r >= 0, "expected a vector, and a count that is not negative")
    if not r:
        return x.new_empty(0)
    positions = torch.arange(x.shape[0], device=x.device)
    columns = [positions]
    for _ in range(r - 1):
        last = columns[-1].unsqueeze(1)
        rows, following = (last <= positions if with_replacement else last < positions).nonzero().T
        columns = [*(column[rows] for column in columns), following]
    return torch.stack([x.index_select(0, column) for column in columns], 1)


def _check_weights(weights: Tensor, count: int) -> None:
    require(weights.ndim <= 1 and weights.numel() == count, "expected a weight for each column")
    if count and not weights.is_meta:
        require(weights.min() >= 0, "weights cannot be negative")


@formula("cov", on="autograd")
def cov(
    x: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The exact product of the centred rows and their weighted adjoint, over the degrees of
    freedom."""
    require(x.ndim <= 2 and x.dtype is not torch.bool, "expected a matrix of numbers")
    x = x.view(1, -1) if x.ndim < 2 else x
    count, weights = x.shape[1], fweights
    if fweights is not None:
        require(is_integral(fweights.dtype) and fweights.dtype is not torch.bool, "not counts")
        _check_weights(fweights, count)
    if aweights is not None:
        require(aweights.is_floating_point(), "aweights must be floats")
        _check_weights(aweights, count)
        weights = aweights if fweights is None else fweights * aweights

    def integer(n: int) -> Tensor:
        return torch.scalar_tensor(n, dtype=torch.int64, device=x.device)

    def weighted(rows: Tensor) -> Tensor:
        return rows if weights is None else rows * weights

    total = integer(count) if weights is None else weights.sum()
    require(weights is None or total.is_meta or total != 0, "the weights sum to zero")
    if weights is None:
        freedom = integer(count - correction)
    elif aweights is None or not correction:
        freedom = total - correction
    elif fweights is None and count == 1 == correction:
        freedom = integer(0)  # which rounding could miss
    else:
        freedom = total - correction * (weights * aweights).sum() / total
    if count <= correction if weights is None else not total.is_meta and freedom <= 0:
        warnings.warn("cov(): degrees of freedom is <= 0", stacklevel=2)
        freedom = torch.zeros_like(freedom)
    if count == 1 and (fweights is None) != (aweights is None):
        centred = x.clone().zero_() / 1  # the mean of one value, which rounding could miss
    else:
        centred = x - (weighted(x).sum(1) / total).unsqueeze(1)
    products = centred.mm(weighted(centred).t().conj())
    if products.is_complex() and 1 in x.shape:
        products = torch.complex(products.real, torch.zeros_like(products.real))
    return (products / freedom).squeeze()
