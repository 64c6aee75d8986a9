"""Attention and its gradients, a tile of the score matrix at a time.

No sum is ever split between tiles: the output and the queries' gradient take whole rows, and the
other gradients take whole columns. So no bit depends on the tiling.

Queries are (*batch, heads, L, E). Keys and values are (*batch, key heads, S, E or Ev), where each
key head serves a group of consecutive query heads. Their batch dimensions broadcast. A mask has as
many dimensions, and broadcasts to (*batch, heads, L, S).
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.axes import broadcast_shape
from samebits.primitives import random, sums
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import working_dtype
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, exp, log, maximum, row_max, row_sum, where

TILE = 1 << 20  # scores held at once
STRIP = 128  # rows or columns of a causal tile: the narrower, the more of the future is skipped
GPU_TILE, GPU_STRIP = 1 << 25, 256  # a tile must fill the device for longer than its launches take
_THINNEST = 16  # below this, a product would spend its time on reading the other factor
_ALL = slice(None)


def keys_in(seed: Tensor) -> list[int]:
    return [key % 2**64 for key in (seed.tolist() if seed.ndim else [int(seed)])]


def kept_gain(dropout: float) -> float:
    return 1 / (1 - dropout) if dropout < 1 else 0.0


def batch_shape(q: Tensor, k: Tensor, v: Tensor) -> tuple[int, ...]:
    own = q.shape[:-3]
    if own == k.shape[:-3] == v.shape[:-3]:
        return own
    return broadcast_shape(own, k.shape[:-3], v.shape[:-3])


class _Pairs:
    """The formulas' view of which pairs of a query and a key are present, and survive dropout."""

    def __init__(self, operands: Sequence[Value], masked: bool, gain: float | None) -> None:
        self.present = operands[0] if masked else None
        self.keep, self.gain = operands[-1] if gain is not None else None, gain or 0.0

    def only(self, x: Value, otherwise: float = 0) -> Value:
        return x if self.present is None else where(self.present, x, otherwise)

    def thinned(self, x: Value) -> Value:
        return x if self.keep is None else x * self.keep * self.gain

    def top(self, s: Value) -> Value:
        return row_max(self.only(s, -math.inf))

    def exponentials(self, s: Value, top: Value) -> Value:
        return self.only(exp(s - top))


@Formula
def _weigh(s: Value, *rest: Value, **options: Any) -> tuple[Value, Value, Value]:
    pairs = _Pairs(rest, **options)
    top = pairs.top(s)
    e = pairs.exponentials(s, top)
    total = maximum(row_sum(e), 1)  # only a row without keys has no term of 1
    return top, total, e if pairs.keep is None else e * pairs.keep


_divide = Formula(lambda a, b: a / b)
_divide_and_scale = Formula(lambda a, b, gain: a / b * gain)
_log_total = Formula(lambda top, total: where(top == -math.inf, 0, top + log(total)))


@Formula
def _along_rows(s: Value, dp: Value, *rest: Value, whole: bool, **options: Any) -> Any:
    """The scores' gradient, then the weights if the columns are `whole`, or else the row sums."""
    pairs = _Pairs(rest, **options)
    top = pairs.top(s)
    e = pairs.exponentials(s, top)
    total = maximum(row_sum(e), 1)
    p, dp = pairs.only(e / total), pairs.only(pairs.thinned(dp))
    mean = row_sum(p, dp)
    ds = pairs.only(p * (dp - mean))
    return (ds, pairs.thinned(p)) if whole else (ds, top, total, mean)


@Formula
def _from_row_sums(
    s: Value, dp: Value, top: Value, total: Value, mean: Value, *rest: Value, **options: Any
) -> tuple[Value, Value]:
    pairs = _Pairs(rest, **options)
    p = pairs.only(pairs.exponentials(s, top) / total)
    return pairs.only(p * (pairs.thinned(dp) - mean)), pairs.thinned(p)


class _Tile(NamedTuple):
    """A part of (batch, key heads, group, L, S) that takes whole groups."""

    batch: slice = _ALL
    heads: slice = _ALL
    rows: slice = _ALL
    columns: slice = _ALL

    def queries(self, x: Tensor) -> Tensor:
        return x if self is _WHOLE else x[self.batch, self.heads, :, self.rows]

    def keys(self, x: Tensor) -> Tensor:
        return x if self is _WHOLE else x[self.batch, self.heads, :, self.columns]

    def pairs(self, x: Tensor) -> Tensor:
        if self is _WHOLE:
            return x
        parts = self.batch, self.heads, _ALL, self.rows
        return x[(*(_ALL if n == 1 else p for p, n in zip(parts, x.shape, strict=False)), self[3])]


_WHOLE = _Tile()


def _slices(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def _folded(x: Tensor) -> Tensor:
    """With one batch dimension."""
    return x if x.ndim == 4 else x.flatten(0, -4)


class Attention:
    """One call's inputs. `seed` has the key of dropout's stream, or one for each sample."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        seed: Tensor | None,
        dropout: float,
        causal: bool,
        scale: float,
    ) -> None:
        self.batch = batch_shape(q, k, v)
        heads, self.length, _ = q.shape[-3:]
        key_heads, self.width, _ = k.shape[-3:]
        self.groups = math.prod(self.batch), key_heads, heads // max(key_heads, 1)
        self.q = self.grouped(self.expanded(q))
        self.k, self.v = (_folded(self.expanded(x)).unsqueeze(2) for x in (k, v))
        if mask is not None:
            mask = self.grouped(mask if math.prod(mask.shape[:-3]) == 1 else self.expanded(mask))
            mask = mask if mask.shape[4] == self.width else mask.expand(-1, -1, -1, -1, self.width)
        self.mask = mask
        self.dropout_keys = None if seed is None else keys_in(seed)
        self.dropout, self.causal, self.scale = dropout, causal, scale
        self.working = working_dtype(q.dtype)
        self.tile, self.strip = (GPU_TILE, GPU_STRIP) if q.is_cuda else (TILE, STRIP)
        self.gain = None if seed is None else kept_gain(dropout)
        self._whole, self._firsts = self.groups, (0, 0)

    def place_in(self, batch: int, key_heads: int, first_sample: int, first_head: int) -> None:
        """These inputs are some samples and key heads of a larger call, whose dropout they get."""
        self._whole, self._firsts = (batch, key_heads, self.groups[2]), (first_sample, first_head)

    def is_shared(self, x: Tensor | None) -> bool:
        """Whether it is broadcast over some of the batch."""
        return x is not None and x.shape[:-3] != self.batch

    def expanded(self, x: Tensor) -> Tensor:
        return x.expand(*self.batch, -1, -1, -1) if self.is_shared(x) else x

    def grouped(self, x: Tensor) -> Tensor:
        x = _folded(x)
        batch, heads, rows, columns = x.shape
        return x.unsqueeze(2) if heads == 1 else x.view(batch, *self.groups[1:], rows, columns)

    def _strips(
        self, size: int, across: int, widest: int, all_samples: bool
    ) -> Iterator[tuple[slice, slice, slice]]:
        """Cuts one side of the matrix into strips, and takes as many heads and samples as fit."""
        batch, heads, group = self.groups
        line = max(group * across * (batch if all_samples else 1), 1)
        step = max(min(size, widest, max(self.tile // line, _THINNEST)), 1)
        count = max(self.tile // (line * step), 1)
        for samples in _slices(batch, max(batch if all_samples else count // max(heads, 1), 1)):
            for some_heads in _slices(heads, count):
                for strip in _slices(size, step):
                    yield samples, some_heads, strip

    def row_tiles(self, causal_rows: int, all_samples: bool = False) -> list[_Tile]:
        length, width = self.length, self.width
        widest = causal_rows if self.causal else length
        if length <= widest and math.prod(self.groups) * length * width <= self.tile:
            return [_WHOLE]
        return [
            _Tile(samples, heads, rows, slice(0, min(rows.stop, width) if self.causal else width))
            for samples, heads, rows in self._strips(length, width, widest, all_samples)
        ]

    def column_tiles(self, all_samples: bool, dmask: Tensor | None) -> Iterator[_Tile]:
        length, width = self.length, self.width
        strips = self._strips(width, length, self.strip if self.causal else width, all_samples)
        if dmask is not None:  # its sums may run over anything
            step = self.tile // max(math.prod(self.groups) * length, 1)
            step = max(step if dmask.shape[-1] == width else width, 1)
            everything = slice(0, self.groups[0]), slice(0, self.groups[1])
            strips = ((*everything, columns) for columns in _slices(width, step))
        for samples, heads, columns in strips:
            first = min(columns.start, length) if self.causal else 0
            yield _Tile(samples, heads, slice(first, length), columns)

    def scores(self, tile: _Tile) -> tuple[Tensor, Tensor | None]:
        """The tile's scores, and which of them are present, unless all are."""
        bias = present = None if self.mask is None else tile.pairs(self.mask)
        if bias is not None and bias.dtype is torch.bool:
            bias = None
        elif bias is not None:
            present = bias != -math.inf
            if bias.is_cpu:  # absent scores are not read, and infinite ones would be slow there
                with bypass():
                    bias = torch.where(present, bias, 0)
        q, k = tile.queries(self.q), tile.keys(self.k).mT
        s = sums.matmul(q, k, dtype=self.working, bias=bias, alpha=self.scale)
        if self.causal:
            diagonal = (tile.rows.start or 0) - (tile.columns.start or 0)
            with bypass():  # booleans
                past = torch.ones(s.shape[3:], dtype=torch.bool, device=s.device).tril_(diagonal)
                present = past if present is None else present & past
        return s, present

    def run(self, kernel: Formula, tile: _Tile, present: Tensor | None, *operands: Tensor) -> Any:
        """Runs a formula on the operands and on those of `_Pairs`."""
        if present is not None:
            operands += (present,)
        if self.dropout_keys is not None:
            places = zip(self._firsts, self.groups, tile[:2], strict=False)
            parts = [range(first, first + count)[part] for first, count, part in places]
            shape = *self._whole, self.length, self.width
            index = *(slice(part.start, part.stop) for part in parts), _ALL, *tile[2:]
            operands += (
                random.keep_mask(self.dropout_keys, self.dropout, shape, index, self.q.device),
            )
        kernel = kernel.given(masked=present is not None, gain=self.gain)
        return kernel(*operands, dtype=self.working, dim=-1)

    def product(self, a: Tensor, b: Tensor, present: Tensor | None, **options: Any) -> Tensor:
        """a @ b over the present terms. The others are zero, unless they are NaN.

        Padding and the unused end of a cache may hold anything. The CPU would redo each output
        that they spoil on its own, so the rows of b that nothing reads are cleared instead.
        """
        if present is not None and self.mask is not None and b.is_cpu:
            result = sums.matmul(a, b, **options)
            if not math.isnan(sums.total(result, range(result.ndim)).item()):
                return result
            with bypass():  # booleans and a copy
                b = torch.where(present.any(-2)[..., None], b, 0)
        return sums.matmul(a, b, present=present, **options)

    def factors(
        self, gradient: Tensor, a: Tensor, b: Tensor, present: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Those of a product for `gradient`. It also sums over the samples that share an input."""
        if not self.is_shared(gradient):
            return a, b, present
        shared = [d for d, size in enumerate(self.batch) if gradient.shape[d] != size]
        places = list(range(-1 - len(shared), -1))

        def joined(x: Tensor) -> Tensor:
            x = x.unflatten(0, self.batch).movedim(shared, places).flatten(places[0])
            return x.reshape(math.prod(gradient.shape[:-3]), *x.shape[-4:])

        present = None if present is None else joined(present.expand(a.shape))
        return joined(a), joined(b.mT).mT, present

    def forward(self, out: Tensor, log_totals: Tensor | None = None) -> Tensor:
        grouped = self.grouped(out)
        for tile in self.row_tiles(self.strip):
            s, present = self.scores(tile)
            top, total, e = self.run(_weigh, tile, present, s)
            weighted = self.product(e, tile.keys(self.v), present)
            if self.gain is None:
                _divide(weighted, total, dtype=out.dtype, out=tile.queries(grouped))
            else:
                operands = weighted, total, self.gain
                _divide_and_scale(*operands, dtype=out.dtype, out=tile.queries(grouped))
            if log_totals is not None:
                _log_total(top, total, out=tile.queries(self.grouped(log_totals[..., None])))
        return out

    def backward(self, grad: Tensor, gradients: Sequence[Tensor | None]) -> None:
        """Fills in those wanted of the gradients of q, k, v and the mask, all contiguous."""
        dq, dk, dv, dmask = gradients
        all_samples = any(map(self.is_shared, (dq, dk, dv)))
        for x in gradients:
            if x is not None and (x is dmask or self.is_shared(x)):
                x.zero_()  # no tile may reach it
        grad = self.grouped(grad)
        # A second pass computes the scores again, so it has to skip a lot to be worth it.
        tiles = self.row_tiles(3 * self.strip, all_samples)
        matrix = _Tile(rows=slice(0, self.length), columns=slice(0, self.width))
        whole = bool(tiles) and all(t is _WHOLE or t[2:] == matrix[2:] for t in tiles)
        whole = whole and dmask is None
        shape = *self.groups, self.length, 1
        row_sums = [grad.new_empty(shape, dtype=self.working) for _ in range(0 if whole else 3)]
        kernel = _along_rows.given(whole=whole)

        def derivatives(kernel: Formula, tile: _Tile, *known: Tensor) -> Any:
            s, present = self.scores(tile)
            dp = sums.matmul(tile.queries(grad), tile.keys(self.v).mT, dtype=self.working)
            return present, *self.run(kernel, tile, present, s, dp, *known)

        def sum_columns(tile: _Tile, present: Tensor | None, ds: Tensor, p: Tensor) -> None:
            if present is not None:
                present = present.expand(ds.shape).mT
            for out, weights, rows, alpha in (dk, ds, self.q, self.scale), (dv, p, grad, 1.0):
                if out is None:
                    continue
                factors = self.factors(out, weights.mT, tile.queries(rows), present)
                part = tile.keys(_folded(out).unsqueeze(2))
                if self.groups[2] == 1:
                    self.product(*factors, alpha=alpha, out=part)
                else:  # rounded for each query head first, as they are if the caller repeats heads
                    each = self.product(*factors, alpha=alpha, dtype=out.dtype)
                    part.copy_(sums.total(each, (2,), keepdim=True))

        for tile in tiles if whole else self.row_tiles(self.strip, all_samples):
            present, ds, *rest = derivatives(kernel, tile)
            if dq is not None:
                factors = self.factors(dq, ds, tile.keys(self.k), present)
                self.product(*factors, alpha=self.scale, out=tile.queries(self.grouped(dq)))
            if whole:
                sum_columns(tile, present, ds, *rest)
            for store, values in zip(row_sums, rest, strict=False):
                tile.queries(store).copy_(values)
        if whole or (dk is None and dv is None and dmask is None):
            return
        for tile in self.column_tiles(all_samples, dmask):
            present, ds, p = derivatives(_from_row_sums, tile, *map(tile.queries, row_sums))
            sum_columns(tile, present, ds, p)
            if dmask is not None and ds.numel():
                part = tile.pairs(self.grouped(dmask)).unflatten(0, dmask.shape[:-3])
                dims = [d for d, size in enumerate(part.shape) if size == 1]
                ds = ds.unflatten(0, self.batch)
                part.copy_(sums.total(ds, dims, keepdim=True, dtype=part.dtype))
