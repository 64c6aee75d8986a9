"""Symmetric indefinite factors in LAPACK's packing. Each matrix takes its own pivots in turn."""

import math

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.linalg import field, lu
from samebits.ops.linalg.arguments import (
    each_matrix,
    report,
    require_square,
    require_system,
    with_batch,
)
from samebits.ops.linalg.field import by_columns, by_rows, mirrored, residual

_ALPHA = (1 + math.sqrt(17)) / 8  # gives the least bound on the growth of the entries


def _flipped(x: Tensor, hermitian: bool) -> Tensor:
    return x.mH if hermitian else x.mT


def _swap(x: Tensor, i: int, j: int) -> None:
    if i != j:
        x[i], x[j] = x[j].clone(), x[i].clone()


def _over_block(block: Tensor, b: Tensor) -> Tensor:
    return field.divide(b, block) if len(block) == 1 else lu.solve_ex(block, b)[0]


def _pivot(a: Tensor) -> tuple[int, int]:
    """Bunch and Kaufman's choice: the block's size, and the row that becomes its last.

    The size is 0 if the first column is zero, or starts with NaN.
    """
    own, *below = field.taxicab(a[:, 0]).tolist()
    in_column = max(below, default=0.0)
    if math.isnan(own) or own == 0 == in_column:
        return 0, 0
    if not own < _ALPHA * in_column:
        return 1, 0
    row = below.index(in_column) + 1
    others = field.taxicab(a[:, row]).tolist()
    theirs = others.pop(row)
    in_row = max(others)
    if own >= _ALPHA * in_column * (in_column / in_row):
        return 1, 0
    return 1 if theirs >= _ALPHA * in_row else 2, row


def _factor(packed: Tensor, hermitian: bool) -> tuple[list[int], int]:
    """Overwrites the lower triangle, and returns the pivots and `info`."""
    pivots, info = list[int](), 0
    while (k := len(pivots)) < len(packed):
        a = mirrored(packed[k:, k:], hermitian)
        size, row = _pivot(a)
        if size:
            _swap(a, size - 1, row)
            _swap(a.mT, size - 1, row)
            multipliers = _flipped(_over_block(a[:size, :size], a[:size, size:]), hermitian)
            a[size:, size:] = residual(a[size:, size:], multipliers, a[:size, size:])
            a[size:, :size] = multipliers
        else:
            info = info or k + 1
        packed[k:, k:] = a
        pivots += [-(k + row + 1)] * 2 if size == 2 else [k + row + 1]
    return pivots, info


@formula("linalg_ldl_factor_ex")
def ldl_factor_ex(
    a: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Symmetric elimination in float64, with Bunch and Kaufman's pivots."""
    require_square(a)
    packed = by_rows(a)
    results = [_factor(matrix, hermitian) for matrix in each_matrix(packed)]
    pivots = a.new_tensor([swaps for swaps, _ in results], dtype=torch.int32).view(a.shape[:-1])
    info = a.new_tensor([code for _, code in results], dtype=torch.int32).view(a.shape[:-2])
    if check_errors:
        report(info, "torch.linalg.ldl_factor_ex")
    return by_columns(packed.tril(), a.dtype), pivots, info


def _blocks(pivots: list[int]) -> list[tuple[int, int, int]]:
    """The start and end of each diagonal block, and the row that was swapped with its last."""
    blocks, start = [], 0
    while start < len(pivots):
        end = start + (2 if pivots[start] < 0 else 1)
        require(end <= len(pivots) and 1 <= abs(pivots[start]) <= len(pivots), "invalid pivots")
        blocks.append((start, end, abs(pivots[start]) - 1))
        start = end
    return blocks


def _solve(packed: Tensor, pivots: list[int], x: Tensor, hermitian: bool) -> None:
    blocks = _blocks(pivots)
    for start, end, row in blocks:
        _swap(x, end - 1, row)
        x[end:] = residual(x[end:], packed[end:, start:end], x[start:end])
        x[start:end] = _over_block(mirrored(packed[start:end, start:end], hermitian), x[start:end])
    for start, end, row in reversed(blocks):
        x[start:end] = residual(x[start:end], _flipped(packed[end:, start:end], hermitian), x[end:])
        _swap(x, end - 1, row)


@formula("linalg_ldl_solve")
def ldl_solve(packed: Tensor, pivots: Tensor, b: Tensor, *, hermitian: bool = False) -> Tensor:
    """Substitution through L, D and the transpose of L, in float64."""
    require_system(packed, b)
    require(pivots.shape == packed.shape[:-1], "the pivots do not fit the factors")
    require(not pivots.is_floating_point() and not pivots.is_complex(), "expected integer pivots")
    x = by_rows(with_batch(b, packed))
    operands = with_batch(by_rows(packed), x), with_batch(pivots.unsqueeze(-2), x), x
    for factors, swaps, columns in zip(*map(each_matrix, operands), strict=True):
        _solve(factors, swaps[0].tolist(), columns, hermitian)
    return by_columns(x, b.dtype)
