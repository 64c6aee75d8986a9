"""Flex attention, in terms of `scaled_dot_product_attention`.

A `score_mod` that only adds to the score, or hides it, becomes that op's mask. Any other gets
scale * q.k rounded once, and its results are the scores.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from samebits.ops.define.derivatives import autocast_lower, without_autocast
from samebits.primitives.dtypes import working_dtype

Shape = Sequence[int]  # batch, heads, queries, keys
Blocks = tuple[Tensor, Tensor]  # for each row of blocks, how many are listed, and their columns


class _IndexingByTensors(TorchFunctionMode):
    """`table[i]` reads a 0-dim index as a Python number, which vmap does not allow."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__getitem__:
            table, indices = args[0], args[1] if isinstance(args[1], tuple) else args[1:]
            if any(isinstance(i, Tensor) for i in indices) and all(map(_is_position, indices)):
                indices = [torch.as_tensor(i, device=table.device) for i in indices]
                return torch.ops.aten.index.Tensor(table, indices)
        return func(*args, **(kwargs or {}))


def _is_position(index: Any) -> bool:
    return type(index) is int or isinstance(index, Tensor)


def _tabulated(
    function: Callable[..., Any], shape: Shape, device: torch.device, *scores: Tensor
) -> Any:
    """function(*score, batch, head, query, key) at every position."""
    for axis in reversed(range(4)):
        dims = [0] * len(scores) + [0 if d == axis else None for d in range(4)]
        function = torch.vmap(function, tuple(dims))
    with _IndexingByTensors():
        return function(*scores, *(torch.arange(size, device=device) for size in shape))


def _unexpanded(x: Tensor) -> Tensor:
    """With size 1 along the positions that its function did not read."""
    return x[tuple(slice(None if step else 1) for step in x.stride())]


class _NotABias(Exception):
    """The `score_mod` does more than add and hide."""


@dataclasses.dataclass(frozen=True, eq=False)
class _Biased:
    """Stands for score + bias in a `score_mod`, and allows only what keeps that form."""

    query: Tensor
    bias: Tensor | None = None

    @property
    def dtype(self) -> torch.dtype:
        return working_dtype(self.query.dtype)

    @property
    def device(self) -> torch.device:
        return self.query.device

    def _term(self, x: Any) -> Tensor:
        if isinstance(x, (int, float)):
            return torch.full((), x, dtype=self.dtype, device=self.device)
        if not isinstance(x, Tensor):
            raise _NotABias
        return x.to(self.device, x.dtype if x.dtype is self.query.dtype else self.dtype)

    def __add__(self, x: Any) -> "_Biased":
        term = self._term(x)
        return _Biased(self.query, term if self.bias is None else self.bias.to(self.dtype) + term)

    def __sub__(self, x: Any) -> "_Biased":
        return self + -self._term(x)

    def __eq__(self, other: object) -> bool:
        raise _NotABias

    __radd__ = add = __add__
    sub = __sub__

    def where(self, condition: Tensor, other: Any) -> "_Biased":
        return _Biased(self.query, torch.where(condition, _bias_of(self), _bias_of(other)))

    def masked_fill(self, condition: Tensor, value: Any) -> "_Biased":
        return self.where(~condition, value)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, (first, *rest) = func.__name__.partition(".")[0].strip("_"), args
        if name == "where" and func is not Tensor.where:
            condition, first, other = args
            is_first = isinstance(first, cls)
            first, rest = (first, [condition, other]) if is_first else (other, [~condition, first])
        elif name == "add" and not isinstance(first, cls):
            first, rest = rest[0], [first]
        if kwargs or not isinstance(first, cls):
            raise _NotABias
        return first._term(*rest) if name == "full_like" else getattr(first, name)(*rest)


def _bias_of(x: Any) -> Any:
    if isinstance(x, _Biased):
        return 0.0 if x.bias is None else x.bias
    if x != -math.inf:  # vmap raises, if that depends on the position
        raise _NotABias
    return -math.inf


def _as_bias(score_mod: Callable[..., Any], q: Tensor, shape: Shape) -> Tensor | None:
    def bias(*position: Tensor) -> list[Tensor]:
        score = score_mod(_Biased(q), *position)
        if not isinstance(score, _Biased):
            raise _NotABias
        return [] if score.bias is None else [score.bias]

    return next(map(_unexpanded, _tabulated(bias, shape, q.device)), None)


def _covered(blocks: Blocks, block_size: Sequence[int], shape: Shape) -> Tensor:
    """Whether each position lies in a listed block."""
    counts, columns = blocks
    beyond, device = -(-shape[3] // block_size[1]), columns.device
    is_listed = torch.arange(columns.shape[-1], device=device) < counts[..., None]
    columns = columns.long().clamp_max(beyond).where(is_listed, beyond)
    grid = torch.zeros(*columns.shape[:-1], beyond + 1, dtype=torch.bool, device=device)
    grid = grid.scatter(-1, columns, True)[(None,) * (4 - grid.ndim)]
    for dim, step in enumerate(block_size, 2):
        positions = torch.arange(shape[dim] if shape[dim] > step else 1, device=device)
        grid = grid.index_select(dim, positions // step)
    return grid


@dataclasses.dataclass(frozen=True)
class Visibility:
    """A `BlockMask`, as the compiled kernels read it: `mask_mod` counts only in partial blocks."""

    mask_mod: Callable[..., Any] | None
    partial: Blocks
    full: Blocks | None
    block_size: Sequence[int]

    def mask(self, shape: Shape, device: torch.device) -> Tensor:
        present = _covered(self.partial, self.block_size, shape)
        if self.mask_mod:
            present = present & _unexpanded(_tabulated(self.mask_mod, shape, device))
        return present | _covered(self.full, self.block_size, shape) if self.full else present


def _scores(q: Tensor, k: Tensor, scale: float, present: Tensor, bias: Tensor | None) -> Tensor:
    """scale * q.k + bias, rounded once."""
    shape, dtype = (*q.shape[:3], k.shape[2]), working_dtype(q.dtype)
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1).expand(len(q), -1, -1, -1)
    k = k.where(present.any(2)[..., None], 0.0)  # padding may hold anything
    bias = q.new_zeros(()) if bias is None else bias
    operands = (
        x.flatten(0, 1) for x in (bias.to(dtype).expand(shape), q.to(dtype), k.to(dtype).mT)
    )
    return torch.baddbmm(*operands, alpha=scale).view(shape)


def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: Callable[..., Any],
    visibility: Visibility,
    scale: float,
    wants_scores: bool,
) -> tuple[Tensor, Tensor | None]:
    """The output, and the scores if they are wanted, with -inf for those left out."""
    q = autocast_lower(q)
    k, v = k.to(q.dtype), v.to(q.dtype)
    shape, bias, is_bias = (*q.shape[:3], k.shape[2]), None, False
    with without_autocast(q):
        present = visibility.mask(shape, q.device)
        with contextlib.suppress(Exception):  # if `score_mod` is at fault, it raises again below
            bias, is_bias = _as_bias(score_mod, q, shape), True
        if not is_bias:
            scores = _tabulated(score_mod, shape, q.device, _scores(q, k, scale, present, None))
            scores = scores.to(working_dtype(q.dtype)).where(present, -math.inf)
            # Queries and keys without features leave the mask as the scores.
            q, k = (x.detach()[..., :0] for x in (q, k))
            return F.scaled_dot_product_attention(q, k, v, scores, enable_gqa=True), scores
        mask = present if bias is None else bias.where(present, -math.inf)
        out = F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
        if not wants_scores:
            return out, None
        return out, _scores(q, k, scale, present, bias).where(present, -math.inf)
