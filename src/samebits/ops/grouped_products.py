"""The matrix products of a mixture of experts: one for each group of rows, columns or terms."""

import itertools

import torch
from torch import Tensor

from samebits.ops.define.declare import exact, require, require_safe
from samebits.primitives import sums
from samebits.primitives.dtypes import HALVES


def _groups(ends: Tensor, size: int) -> list[slice]:
    bounds = [0, *ends.tolist()]
    require_safe(bounds == sorted(bounds), "a grouped product's offsets must rise, from 0 on")
    return [slice(*pair) for pair in itertools.pairwise(min(bound, size) for bound in bounds)]


def _by_rows(a: Tensor, b: Tensor, ends: Tensor, out: Tensor) -> Tensor:
    """Each group of a's rows times its matrix of b. Rows after the last group are zero."""
    require(len(ends) == len(b), "matrix batch sizes have to match")
    done = 0
    for i, rows in enumerate(_groups(ends, len(a))):
        if rows.stop > done:
            sums.matmul(a[rows], b[i], out=out[rows])
            done = rows.stop
    if done < len(a):
        out[done:].zero_()
    return out


def _by_terms(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    out = a.new_empty((len(ends), len(a), b.shape[1]))
    for terms, product in zip(_groups(ends, max(a.shape[1], len(b))), out, strict=True):
        sums.matmul(a[:, terms], b[terms], out=product)
    return out


@exact("_grouped_mm")
def grouped_mm(
    a: Tensor,
    b: Tensor,
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """One matrix product for each group, in any layout. Rows or columns of no group are zero."""
    require(a.dtype in (torch.float32, *HALVES), "expected float32 or 16-bit factors")
    require(a.dtype is b.dtype, "the factors have different dtypes")
    require(a.ndim in (2, 3) and b.ndim in (2, 3), "the factors must have 2 or 3 dimensions")
    if bias is not None or dtype not in (None, a.dtype):
        raise NotImplementedError("a bias, or a result of another dtype")
    require((ends is None) == (a.ndim == 3 == b.ndim), "a matrix needs offsets, and only a matrix")
    require(a.ndim == 2 == b.ndim or a.shape[-1] == b.shape[-2], "the shapes do not multiply")
    if ends is None:
        require(len(a) == len(b), "the factors have different batch sizes")
        return sums.matmul(a, b)
    require(ends.ndim == 1 and ends.dtype is torch.int32, "the offsets must be an int32 vector")
    if a.ndim == b.ndim:
        return _by_terms(a, b, ends)
    out = a.new_empty((a.shape[-2], b.shape[-1]))
    if a.ndim == 2:
        return _by_rows(a, b, ends, out)
    _by_rows(b.t(), a.mT, ends, out.t())
    return out
