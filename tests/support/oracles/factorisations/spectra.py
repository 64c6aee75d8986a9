"""eigh, the SVD and least squares, transcribed. For finite matrices."""

from math import copysign, sqrt

import numpy as np

from support.oracles.factorisations.arithmetic import (
    NEGLIGIBLE,
    ROUNDOFF,
    adjoint,
    each,
    fma,
    magnitude,
    normalised,
    over,
    phase,
    product,
    subtract,
)
from support.oracles.factorisations.reflections import (
    bidiagonalise,
    each_times,
    solve_by_qr,
    triangularise,
    tridiagonalise,
)


def _givens(x, y):
    if x * x + y * y > 2.0**-900:
        r = sqrt(x * x + y * y)
        return x / r, y / r, r
    if y == 0:
        return 1.0, 0.0, x
    c, s, r = _givens(x * 2.0**600, y * 2.0**600)
    return c, s, r / 2.0**600


def _turn(columns, i, c, s):
    pairs = list(zip(columns[i], columns[i + 1], strict=True))
    columns[i] = [fma(c, x, s * y) for x, y in pairs]
    columns[i + 1] = [fma(-s, x, c * y) for x, y in pairs]


def _blocks(d, e):
    last, waited = len(d) - 1, 0
    while last > 0:
        floor, first = NEGLIGIBLE if waited < 30 else ROUNDOFF, last
        while first and abs(e[first - 1]) > ROUNDOFF * (abs(d[first - 1]) + abs(d[first])) + floor:
            first -= 1
        if first:
            e[first - 1] = 0.0
        if first < last:
            waited += 1
            yield first, last
        else:
            last, waited = last - 1, 0


def _symmetric_sweep(d, e, first, last, z):
    ratio = (d[last - 1] - d[last]) / (2 * e[last - 1])
    shift = d[last] - e[last - 1] / (ratio + copysign(sqrt(ratio * ratio + 1), ratio))
    c, s, x, moved = 1.0, 1.0, d[first] - shift, 0.0
    for i in range(first, last):
        kept, entry = c * e[i], d[i] - moved
        c, s, r = _givens(x, s * e[i])
        if i > first:
            e[i - 1] = r
        r = (d[i + 1] - entry) * s + 2 * c * kept
        moved = s * r
        d[i], x = entry + moved, c * r - kept
        _turn(z, i, c, s)
    d[last], e[last - 1] = d[last] - moved, x


def _shifted_sweep(d, e, first, last, u, v):
    a, b, corner = abs(d[last - 1]), abs(d[last]), e[last - 1] * e[last - 1]
    shift = 2 * a * b / (sqrt((a + b) * (a + b) + corner) + sqrt((a - b) * (a - b) + corner))
    x, bulge = (abs(d[first]) - shift) * (copysign(1, d[first]) + shift / d[first]), e[first]
    for i in range(first, last):
        c, s, r = _givens(x, bulge)
        _turn(v, i, c, s)
        if i > first:
            e[i - 1] = r
        above, below = c * e[i] - s * d[i], c * d[i + 1]
        c, s, d[i] = _givens(c * d[i] + s * e[i], s * d[i + 1])
        _turn(u, i, c, s)
        x, d[i + 1] = c * above + s * below, c * below - s * above
        if i + 1 < last:
            bulge, e[i + 1] = s * e[i + 1], c * e[i + 1]
    e[last - 1] = x


def _unshifted_sweep(d, e, first, last, u, v):
    c, left_c, left_s = 1.0, 1.0, 0.0
    for i in range(first, last):
        c, s, r = _givens(d[i] * c, e[i])
        if i > first:
            e[i - 1] = left_s * r
        left_c, left_s, d[i] = _givens(left_c * r, d[i + 1] * s)
        _turn(v, i, c, s)
        _turn(u, i, left_c, left_s)
    d[last], e[last - 1] = d[last] * c * left_c, d[last] * c * left_s


def _vectors(columns, order, full):
    z = np.array(columns)[order].T + 0.0
    if full:
        z += product(z, subtract(np.eye(len(z)), z.T, z, True), False) * 0.5
    return z


def standardise_phase(column, full):
    sizes = np.array([magnitude(x) for x in column.tolist()], np.float64 if full else np.float32)
    factor = phase(column[sizes.argmax()].item()).conjugate()
    column[:] = each_times(column, factor)
    column[sizes.argmax()] = column[sizes.argmax()].real
    return factor


def eigh(a, full):
    """For a matrix that is Hermitian as a whole."""
    a, unit = normalised(a)
    (d, e, q), z = tridiagonalise(a, full), np.eye(len(a)).tolist()
    for block in _blocks(d, e):
        _symmetric_sweep(d, e, *block, z)
    order = np.argsort(d, kind="stable")
    vectors = _vectors(z, order, full).astype(a.dtype)
    q.apply(vectors[1:])
    for column in vectors.T:
        standardise_phase(column, full)
    return np.array(d)[order] * unit, vectors


def _tall_svd(a, columns, full):
    m, n = a.shape
    whole = np.eye(m, columns, dtype=a.dtype)
    if m >= 2 * n:
        q, r = triangularise(a, full)
        whole[:n, :n], values, v = _tall_svd(r, n, full)
        return q.apply(whole), values, v
    (d, e, q, p), u, v = bidiagonalise(a, full), np.eye(n).tolist(), np.eye(n).tolist()
    for first, last in _blocks(d, e):
        sizes = np.abs(d[first : last + 1])
        is_singular = sizes.min() <= ROUNDOFF * max(*sizes, *np.abs(e[first:last]))
        (_unshifted_sweep if is_singular else _shifted_sweep)(d, e, first, last, u, v)
    order = np.argsort(-np.abs(d), kind="stable")
    signed, whole[:n, :n] = np.array(d)[order], _vectors(u, order, full)
    v = (_vectors(v, order, full) * np.where(signed < 0, -1, 1)).astype(a.dtype)
    p.apply(v[1:])
    return q.apply(whole), abs(signed), v


def _decompose(a, is_complete, full):
    is_wide = a.shape[0] < a.shape[1]
    tall, unit = normalised(adjoint(a) if is_wide else a)
    u, values, v = _tall_svd(tall, tall.shape[0 if is_complete else 1], full)
    return (v, values, u, unit) if is_wide else (u, values, v, unit)


def svd(a, is_complete, full):
    u, values, v, unit = _decompose(a, is_complete, full)
    for j, column in enumerate(v.T):
        factor = standardise_phase(column, full)
        if j < len(values):
            u[:, j] = each_times(u[:, j], factor)
    return u, values * unit, adjoint(v)


def lstsq(a, b, rcond, full):
    """The solution, the rank and the singular values."""
    u, values, v, unit = _decompose(a, False, full)
    rank = int((values > values[0] * rcond).sum())

    def solve(rest):
        if values[-1] > values[0] * max(rcond, 2.0**-40):
            return solve_by_qr(normalised(a)[0], rest, full)
        weights = product(adjoint(u[:, :rank]), rest, full)
        for i in range(rank):
            weights[i] = each(over, weights[i], values[i].item())
        return product(v[:, :rank], weights, full)

    x = each(lambda y: over(y, unit), solve(b)) + 0.0
    x += each(lambda y: over(y, unit), solve(subtract(b.copy(), a, x, full)))
    return x, rank, values * unit
