"""Eigenvalues and eigenvectors of general matrices."""

import math

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.linalg import field
from samebits.ops.linalg.arguments import each_matrix, require_square
from samebits.ops.linalg.field import by_columns, by_rows
from samebits.ops.linalg.schur import Schur
from samebits.ops.linalg.spectral import normalised, standard_phases
from samebits.primitives import sums
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, exp2, trunc, where

_BALANCING_PASSES = 100


def _isolating_order(a: Tensor) -> Tensor:
    """An order of rows and columns that puts the eigenvalues that can be read off at the ends."""
    links = a != 0
    field.diagonal(links).fill_(False)
    head, core, tail = list[Tensor](), field.counting(a, len(a)), list[Tensor]()
    while True:
        remaining = links[core][:, core]
        if not (stays := remaining.any(1)).all():
            tail.insert(0, core[~stays])
        elif not (stays := remaining.any(0)).all():
            head.append(core[~stays])
        else:
            return torch.cat((*head, core, *tail))
        core = core[stays]


@Formula
def _balancing_step(row: Value, column: Value, is_usable: Value) -> Value:
    """From the exponents of their norms: half of the way, since all the rows move at once."""
    return where(is_usable, exp2(trunc((row - column) / 4)), 1)


def _balanced(a: Tensor) -> tuple[Tensor, Tensor]:
    """D^-1 a D, whose rows have about the norms of its columns, and the powers of two in D."""
    scales = a.new_ones(len(a), dtype=torch.float64)
    for _ in range(_BALANCING_PASSES):
        rows, columns = (sums.norm(field.larger_part(a), (dim,), 2) for dim in (1, 0))
        exponents = (field.exponent(field.binade(x)) for x in (rows, columns))
        step = _balancing_step(*exponents, (rows > 0) & (columns > 0), dtype=torch.float64)
        moved = scales * step
        if (step == 1).all() or (field.exponent(field.binade(moved)).abs() > 900).any():
            break
        a, scales = a * (step / step[:, None]), moved
    return a, scales


def _decompose(a: Tensor, values: Tensor, vectors: Tensor | None) -> None:
    """Writes the results for one matrix. They stay NaN unless it is finite."""
    if not a.isfinite().all():
        return
    order = _isolating_order(a)
    balanced, scales = _balanced(by_rows(a[order][:, order]))
    balanced, scale = normalised(balanced)
    schur = Schur(balanced)
    values.copy_(field.diagonal(schur.t) * scale[0])
    if vectors is None:
        return
    x = torch.empty_like(schur.t)
    x[order] = schur.eigenvectors() * scales[:, None]
    x = standard_phases(x / field.largest(field.larger_part(x), 0), a.dtype)[0]
    if not a.is_complex():
        x.imag.masked_fill_(field.diagonal(schur.t).imag == 0, 0)
        for i in schur.pairs:
            x[:, i + 1] = x[:, i].conj()
    vectors.copy_(x / sums.norm(field.pairs(x), (0, 2), 2))


def _eigenvalues(a: Tensor, vectors: Tensor | None) -> Tensor:
    values = a.new_full(a.shape[:-1], complex(math.nan, math.nan), dtype=a.dtype.to_complex())
    if a.numel():
        for i, matrix in enumerate(each_matrix(a)):
            own = None if vectors is None else vectors.view(-1, *matrix.shape)[i]
            _decompose(matrix, values.view(-1, len(matrix))[i], own)
    return values


@formula("linalg_eig")
def eig(a: Tensor) -> tuple[Tensor, Tensor]:
    """In float64: balancing, Hessenberg reduction, Francis's QR sweeps and back substitution."""
    require_square(a)
    require(a.isfinite().all(), "linalg.eig: the input must not contain infinities or NaN")
    vectors = a.new_empty(a.shape, dtype=a.dtype.to_complex())
    return _eigenvalues(a, vectors), by_columns(vectors, vectors.dtype)


@formula("_linalg_eigvals")
def eigvals(a: Tensor) -> Tensor:
    """The values of `linalg_eig`."""
    require_square(a)
    return _eigenvalues(a, None)


@formula("linalg_eigvals.out")
def eigvals_into(a: Tensor, *, out: Tensor) -> Tensor:
    """The values of `linalg_eig`."""
    require(out.is_complex(), "eigenvalues need a complex output")
    values = eigvals(a)
    return out.resize_(values.shape).copy_(values)
