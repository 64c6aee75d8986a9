"""eig, transcribed. For finite matrices."""

import math

import numpy as np

from support.oracles.factorisations.arithmetic import (
    NEGLIGIBLE,
    ROUNDOFF,
    by_parts,
    chain,
    each,
    exponent,
    fma,
    is_complex,
    larger_part,
    magnitude,
    norm,
    normalised,
    over,
    phase,
    product,
    safe_scale,
    scaled,
    squares,
    taxicab,
    times,
    total,
)
from support.oracles.factorisations.reflections import to_hessenberg
from support.oracles.factorisations.spectra import standardise_phase


def _isolating_order(a):
    links = (a != 0) & ~np.eye(len(a), dtype=bool)
    head, core, tail = [], np.arange(len(a)), []
    while True:
        remaining = links[core][:, core]
        if not (stays := remaining.any(1)).all():
            tail = [*core[~stays], *tail]
        elif not (stays := remaining.any(0)).all():
            head += [*core[~stays]]
        else:
            return np.array([*head, *core, *tail])
        core = core[stays]


def _balanced(a):
    a, powers = a.copy(), np.zeros(len(a), int)
    for _ in range(100):
        norms = [(norm(x, False), norm(y, False)) for x, y in zip(a, a.T, strict=True)]
        steps = np.array([int((exponent(x) - exponent(y)) / 4) if x and y else 0 for x, y in norms])
        if not steps.any() or abs(powers + steps).max() > 900:
            break
        powers += steps
        for i, j in np.ndindex(a.shape):
            a[i, j] = scaled(a[i, j].item(), 2.0 ** int(steps[j] - steps[i]))
    return a, powers.tolist()


def _offsets(a, b, c, d):
    """The eigenvalues of [[a, b], [c, d]] less d, the farther first."""
    half = over(a - d, 2.0)
    square = times(half, half) + times(b, c)
    if is_complex(square):
        larger = math.sqrt((magnitude(square) + abs(square.real)) / 2)
        smaller = square.imag / (2 * larger) if larger else 0.0
        root = complex(larger, smaller)
        if square.real < 0:
            root = complex(abs(smaller), math.copysign(larger, square.imag))
        far = half + root if times(half, root.conjugate()).real >= 0 else half - root
    elif square < 0:
        return complex(half, math.sqrt(-square)), complex(half, -math.sqrt(-square))
    else:
        far = half + math.sqrt(square) if half >= 0 else half - math.sqrt(square)
    return far, over(times(-b, c), far) if far else far


def _mirror(x):
    number = type(x[0])
    x = [scaled(y, safe_scale(max(map(larger_part, x)))) for y in x]
    length = math.sqrt(total(0.0, squares(x), True))
    head = x[0] + scaled(phase(x[0]) if x[0] else number(1), length)
    v = [number(1), *(over(y, head) for y in x[1:])]
    high, low = chain(1.0, squares(v[1:]), True)
    tau = 2 / high
    rest = (fma(-tau, high, 2.0) - tau * low) * tau / 2
    mirror = np.zeros((len(x), len(x)), number)
    for j, k in zip(*np.tril_indices(len(x)), strict=True):
        outer = times(v[j], v[k].conjugate())
        entry = by_parts(lambda y, one: fma(-tau, y, one) - rest * y, outer, number(j == k))
        mirror[k, j], mirror[j, k] = (entry.real,) * 2 if j == k else (entry.conjugate(), entry)
    return mirror


def _mix(mirror, rows):
    """rows = mirror @ rows. Each sum starts after the diagonal, and ends with it."""
    orders = [np.roll(np.arange(len(rows)), -1 - j) for j in range(len(rows))]
    rows[:] = [product(mirror[j : j + 1, k], rows[k], False)[0] for j, k in enumerate(orders)]


def _reflect(t, z, i, x, first_column, last):
    if any(x[1:]):
        mirror, end = _mirror(x), i + len(x)
        _mix(mirror, t[i:end, first_column:])
        _mix(mirror.conj(), t[: min(end, last) + 1, i:end].T)
        _mix(mirror.conj(), z[:, i:end].T)


def _split(t, z, i, offsets):
    d = t[i + 1, i + 1].item()
    _reflect(t, z, i, [offsets[0], t[i + 1, i].item()], i, i + 1)
    t[i + 1, i], t[i, i], t[i + 1, i + 1] = 0, d + offsets[0], d + offsets[1]


def _sweep(t, z, first, last, is_stuck):
    a, b, c, d = t[last - 1 : last + 1, last - 1 : last + 1].ravel().tolist()
    if is_stuck:
        size = magnitude(c) + magnitude(t[last - 1, last - 2].item())
        a, b, c, d = d + size * 0.75, type(b)(size / -2), type(c)(size), d + size * 0.75
    elif not is_complex(near := _offsets(a, b, c, d)[1]):
        a, b, d = d + near, 0.0, d + near
    p, q, r, s, _, below = t[first : first + 3, first : first + 2].ravel().tolist()
    top = times(p - a, p - d) - times(b, c) + times(q, r)
    _reflect(t, z, first, [top, times(r, (p - a) + (s - d)), times(r, below)], first, last)
    for i in range(first + 1, last):
        bulge = t[i : min(i + 3, last + 1), i - 1]
        _reflect(t, z, i, bulge.tolist(), i - 1, last)
        bulge[1:] = 0


def _schur(t, z):
    """The complex t and z, and the first rows of a real matrix's conjugate pairs."""
    pairs, last, waited = {}, len(t) - 1, 0
    while last > 0:
        first, floor, main = last, NEGLIGIBLE if waited < 30 else ROUNDOFF, taxicab(t.diagonal())
        while first and (
            taxicab(t[first, first - 1]) > 2 * ROUNDOFF * (main[first - 1] + main[first]) + floor
        ):
            first -= 1
        if first:
            t[first, first - 1] = 0
        if last - first >= 2:
            waited += 1
            _sweep(t, z, first, last, waited % 10 == 0)
            continue
        if first < last:
            offsets = _offsets(*t[first : last + 1, first : last + 1].ravel().tolist())
            if is_complex(offsets[0]) and not np.iscomplexobj(t):
                pairs[first] = offsets
            else:
                _split(t, z, first, offsets)
        last, waited = first - 1, 0
    t, z = t.astype(complex), z.astype(complex)
    for i, offsets in pairs.items():
        _split(t, z, i, offsets)
    return t, z, pairs


def _triangular_eigenvector(t, j, full):
    x, value = np.eye(len(t), dtype=complex)[:, j : j + 1], t[j, j].item()
    smallest = max(taxicab(value) * 2 * ROUNDOFF, NEGLIGIBLE)
    for i in reversed(range(j)):
        gap, rest = value - t[i, i].item(), product(t[i : i + 1, i + 1 :], x[i + 1 :], full).item()
        x[i] = over(rest, smallest if taxicab(gap) < smallest else gap)
        if (size := larger_part(x[i].item())) > 1 / ROUNDOFF:
            x = each(over, x, 2.0 ** exponent(size))
    return x


def eig(a, full):
    order = _isolating_order(a)
    balanced, powers = _balanced(a[order][:, order])
    balanced, unit = normalised(balanced)
    t, z, pairs = _schur(*to_hessenberg(balanced, full))
    vectors = np.zeros_like(t)
    for j, x in enumerate(vectors.T):
        if j - 1 in pairs:
            x[:] = vectors[:, j - 1].conj()
            continue
        entries = product(z, _triangular_eigenvector(t, j, full), full).ravel().tolist()
        x[order] = [scaled(y, 2.0**power) for y, power in zip(entries, powers, strict=True)]
        x[:] = normalised(x)[0]
        standardise_phase(x, full)
        if not np.iscomplexobj(a) and j not in pairs:
            x[:] = x.real
        x[:] = each(over, x, norm(x, full))
    return each(lambda x: scaled(x, unit), t.diagonal()), vectors
