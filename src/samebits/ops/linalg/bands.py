"""Reduces matrices to two real diagonals by reflections on both sides."""

import torch
from torch import Tensor

from samebits.ops.linalg import field
from samebits.ops.linalg.field import multiply, product, residual
from samebits.ops.linalg.householder import Reflections

_PENDING = 64


class _Trailing:
    """The part of a matrix that is still to be reduced: base - left @ right.

    Updates of low rank wait in the two factors, so that the base is mostly only read.
    """

    def __init__(self, base: Tensor) -> None:
        *batch, rows, columns = base.shape
        self._room = min(_PENDING, 2 * columns)
        self._base, self._count = base, 0
        self._left = base.new_empty((*batch, self._room, rows)).mT
        self._right = base.new_empty((*batch, self._room, columns))

    def _pending(self) -> tuple[Tensor, Tensor]:
        return self._left.narrow(-1, 0, self._count), self._right.narrow(-2, 0, self._count)

    def take_column(self) -> Tensor:
        """Removes the first column, and returns it."""
        left, right = self._pending()
        column = residual(self._base[..., :1], left, right[..., :1])
        self._base, self._right = self._base[..., 1:], self._right[..., 1:]
        return column

    def take_row(self) -> Tensor:
        left, right = self._pending()
        row = residual(self._base[..., :1, :], left[..., :1, :], right)
        self.drop_row()
        return row

    def drop_row(self) -> None:
        self._base, self._left = self._base[..., 1:, :], self._left[..., 1:, :]

    def times(self, column: Tensor) -> Tensor:
        left, right = self._pending()
        return residual(product(self._base, column), left, product(right, column))

    def after(self, row: Tensor) -> Tensor:
        left, right = self._pending()
        return residual(product(row, self._base), product(row, left), right)

    def subtract(self, column: Tensor, row: Tensor) -> None:
        if self._count == self._room:
            self._base, self._count = residual(self._base, self._left, self._right), 0
        self._left.narrow(-1, self._count, 1).copy_(column)
        self._right.narrow(-2, self._count, 1).copy_(row)
        self._count += 1


def _joined(entries: list[Tensor], like: Tensor) -> Tensor:
    """1 x 1 matrices as a real vector."""
    none = like.new_empty((*like.shape[:-2], 1, 0), dtype=torch.float64)
    return torch.cat([none, *(field.parts(x)[0] for x in entries)], -1).squeeze(-2)


def tridiagonalise(a: Tensor) -> tuple[Tensor, Tensor, Reflections]:
    """The diagonal and subdiagonal of Q^H a Q, for a Hermitian a, and Q less its first row and
    column, which are those of the identity."""
    n = a.shape[-1]
    rest, q = _Trailing(a), Reflections.blank(a, n - 1, n - 1)
    main, beside = [], []
    for j in range(n - 1):
        column = rest.take_column()
        rest.drop_row()
        v, tau, beta = q.annihilate(j, column[..., 1:, :])
        main.append(column[..., :1, :].clone())
        beside.append(beta)
        # H^H A H = A - v w^H - w v^H, where p = tau A v and w = p - tau (p^H v) v / 2.
        p = multiply(rest.times(v), tau)
        w = residual(p, v, multiply(product(p.mH, v, alpha=0.5), tau))
        rest.subtract(v, w.mH)
        rest.subtract(w, v.mH)
    return _joined([*main, rest.take_column()], a), _joined(beside, a), q


def bidiagonalise(a: Tensor) -> tuple[Tensor, Tensor, Reflections, Reflections]:
    """The diagonal and superdiagonal of Q^H a P, for an a that is not wide; Q; and P less its
    first row and column."""
    m, n = a.shape[-2:]
    rest, q, p = _Trailing(a), Reflections.blank(a, m, n), Reflections.blank(a, n - 1, n - 1)
    main, beside = [], []
    for j in range(n):
        u, tau, beta = q.annihilate(j, rest.take_column())
        main.append(beta)
        if j < n - 1:
            rest.subtract(u, multiply(rest.after(u.mH), tau.conj()))
            v, tau, beta = p.annihilate(j, rest.take_row().mH)
            beside.append(beta)
            rest.subtract(multiply(rest.times(v), tau), v.mH)
    return _joined(main, a), _joined(beside, a), q, p
