"""QR, the reductions to bands, least squares' solutions by QR and the exponential, transcribed."""

import math

import numpy as np

from support.oracles.factorisations.arithmetic import (
    accumulate,
    adjoint,
    each,
    exponent,
    largest_part,
    over,
    product,
    safe_scale,
    scaled,
    subtract,
    sum_of_squares,
    taxicab,
    times,
)
from support.oracles.factorisations.elimination import substitute


def each_times(x, factor):
    return each(times, x, factor)


class Reflections:
    def __init__(self, like, rows, count, full):
        self.vectors, self.taus = np.eye(rows, count, dtype=like.dtype), np.zeros(count, like.dtype)
        self.full = full

    def annihilate(self, j, x):
        """Makes reflection j the one for the column x, and gives v, tau and beta."""
        first, v = x[0, 0].item(), self.vectors[j:, j : j + 1]
        if not (x[1:].any() or first.imag):
            return v, self.taus[j].item(), first.real + 0.0
        factor = safe_scale(largest_part(x))
        length = math.sqrt(sum_of_squares(x, self.full, factor))
        beta = length if first.real < 0 else -length
        gap = scaled(first, factor) - beta
        v[1:] = each(lambda y: over(scaled(y, factor), gap), x[1:])
        self.taus[j] = over(-gap, beta)
        return v, self.taus[j].item(), beta / factor

    def apply_panel(self, start, c, of_adjoint):
        v, taus = self.vectors[start:, start : start + 32], self.taus[start : start + 32]
        system = product(adjoint(v), v, self.full)
        np.fill_diagonal(system, taus.conj() if of_adjoint else taus)
        w = product(adjoint(v), c[start:], self.full)
        subtract(c[start:], v, substitute(system, w, self.full, not of_adjoint, times), self.full)

    def apply(self, c, of_adjoint=False):
        for start in range(0, len(self.taus), 32)[:: 1 if of_adjoint else -1]:
            self.apply_panel(start, c, of_adjoint)
        return c

    def columns(self, count):
        q = np.eye(len(self.vectors), count, dtype=self.vectors.dtype)
        for start in reversed(range(0, len(self.taus), 32)):
            self.apply_panel(start, q[:, start:], False)
        return q


def _reflect(c, v, tau, full):
    subtract(c, v, each_times(product(adjoint(v), c, full), tau.conjugate()), full)


def triangularise(a, full):
    r, size = a.copy(), min(a.shape)
    q = Reflections(a, len(a), size, full)
    for start in range(0, size, 32):
        end = min(start + 32, size)
        for j in range(start, end):
            v, tau, r[j, j] = q.annihilate(j, r[j:, j : j + 1])
            _reflect(r[j:, j + 1 : end], v, tau, full)
        if end < a.shape[1]:
            q.apply_panel(start, r[:, end:], True)
    return q, np.triu(r)[:size]


class _Trailing:
    """base - left @ right, where up to 64 updates wait."""

    def __init__(self, base, full):
        self.base, self.full = base.copy(), full
        self.left, self.right = base[:, :0], base[:0]

    def take_column(self):
        column = subtract(self.base[:, :1], self.left, self.right[:, :1], self.full)
        self.base, self.right = self.base[:, 1:], self.right[:, 1:]
        return column

    def take_row(self):
        row = subtract(self.base[:1], self.left[:1], self.right, self.full)
        self.base, self.left = self.base[1:], self.left[1:]
        return row

    def times(self, column):
        inner = product(self.right, column, self.full)
        return subtract(product(self.base, column, self.full), self.left, inner, self.full)

    def after(self, row):
        inner = product(row, self.left, self.full)
        return subtract(product(row, self.base, self.full), inner, self.right, self.full)

    def subtract(self, column, row):
        if len(self.right) == 64:
            subtract(self.base, self.left, self.right, self.full)
            self.left, self.right = self.left[:, :0], self.right[:0]
        self.left, self.right = np.hstack((self.left, column)), np.vstack((self.right, row))


def tridiagonalise(a, full):
    n, d, e = len(a), [], []
    rest, q = _Trailing(a, full), Reflections(a, n - 1, n - 1, full)
    for j in range(n - 1):
        column = rest.take_column()
        rest.take_row()
        v, tau, beta = q.annihilate(j, column[1:])
        d.append(column[0, 0].item().real)
        e.append(beta)
        w = each_times(rest.times(v), tau)
        share = times(scaled(product(adjoint(w), v, full).item(), 0.5), tau)
        subtract(w, v, np.array([[share]]), full)
        rest.subtract(v, adjoint(w))
        rest.subtract(w, adjoint(v))
    return [*d, rest.take_column().item().real], e, q


def bidiagonalise(a, full):
    (m, n), d, e = a.shape, [], []
    rest, q, p = _Trailing(a, full), Reflections(a, m, n, full), Reflections(a, n - 1, n - 1, full)
    for j in range(n):
        u, tau, beta = q.annihilate(j, rest.take_column())
        d.append(beta)
        if j < n - 1:
            rest.subtract(u, each_times(rest.after(adjoint(u)), tau.conjugate()))
            v, tau, beta = p.annihilate(j, adjoint(rest.take_row()))
            e.append(beta)
            rest.subtract(each_times(rest.times(v), tau), adjoint(v))
    return d, e, q, p


def to_hessenberg(a, full):
    t, n = a.copy(), len(a)
    q, z = Reflections(a, n - 1, max(n - 2, 0), full), np.eye(n, dtype=a.dtype)
    for j in range(n - 2):
        v, tau, beta = q.annihilate(j, t[j + 1 :, j : j + 1])
        t[j + 1 :, j] = [beta] + [0] * (n - j - 2)
        _reflect(t[j + 1 :, j + 1 :], v, tau, full)
        subtract(t[:, j + 1 :], each_times(product(t[:, j + 1 :], v, full), tau), adjoint(v), full)
    z[1:, 1:] = q.columns(n - 1)
    return t, z


def solve_by_qr(a, b, full):
    m, n = a.shape
    q, r = triangularise(a if m >= n else adjoint(a), full)
    if m >= n:
        return substitute(r, q.apply(b.copy(), True)[:n], full, True)
    x = substitute(adjoint(r), b, full, False)
    return q.apply(np.vstack((x, np.zeros((n - m, b.shape[1])))))


def exponential(a, full):
    size = 0.0
    for column in taxicab(a).T:
        size = max(size, np.add.accumulate(column)[-1])
    squarings = 0 if size < 1 else exponent(size) + 1
    x = each(lambda y: over(y, 2.0**squarings), a)
    square = product(x, x, full)
    powers = np.stack((np.eye(len(a)), x, square, product(square, x, full)), -1).reshape(-1, 4)
    coefficients = np.array([1 / math.factorial(k) for k in range(20)], a.dtype).reshape(5, 4)
    *blocks, result = product(powers, coefficients.T, full).T.reshape(5, *a.shape)
    fourth = product(square, square, full)
    for block in reversed(blocks):
        result = accumulate(block, result, fourth, full, 1)
    for _ in range(squarings):
        result = product(result, result, full)
    return result
