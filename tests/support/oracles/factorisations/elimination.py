"""Substitution, Cholesky, LU and LDL, transcribed from their definitions. For finite matrices."""

import math

import numpy as np

from support.oracles.factorisations.arithmetic import (
    DOUBLE,
    adjoint,
    by_parts,
    each,
    exponent,
    fma,
    is_complex,
    larger_part,
    magnitude,
    over,
    phase,
    product,
    scaled,
    subtract,
    taxicab,
    times,
    total,
)


def substitute(a, b, full, upper, finish=over):
    if upper:
        return substitute(a[::-1, ::-1], b[::-1], full, False, finish)[::-1]
    x = b.copy()
    for i in range(len(a)):
        rest = subtract(x[i : i + 1], a[i : i + 1, :i], x[:i], full)
        x[i] = each(finish, rest, a[i, i].item())
    return x


def unit(x, _):
    return x


def cholesky(a, full):
    lower = np.tril(a)
    for j in range(len(a)):
        column = subtract(lower[j:, j : j + 1], lower[j:, :j], adjoint(lower[j : j + 1, :j]), full)
        root = math.sqrt(column[0, 0].real)
        column[:] = each(over, column, root)
        lower[j, j] = root
    return lower


def cholesky_solve(lower, b, full):
    return substitute(adjoint(lower), substitute(lower, b, full, False), full, True)


def cholesky_inverse(lower, full):
    x = substitute(lower, np.eye(len(lower), dtype=lower.dtype), full, False)
    below = np.tril(product(adjoint(x), x, full), -1)
    return below + adjoint(below) + np.diag(product(adjoint(x), x, full).diagonal().real)


def _eliminated(a, multiplier, u, full):
    noise = 2.0**-53 if full else 2.0**-46
    rest = total(a, [(multiplier, u)], full, -1) if is_complex(a) else fma(-multiplier, u, a)
    return by_parts(lambda x, term: 0.0 if abs(x) < noise * abs(term) else x, rest, a)


def lu_factor(a, full):
    """The factors in one matrix, and the pivots counted from 1."""
    a, pivots, size = a.copy(), [], min(a.shape)
    for start in range(0, size, 32):
        end = min(start + 32, size)
        subtract(a[start:, start:end], a[start:, :start], a[:start, start:end], full)
        for j in range(start, end):
            chosen = max(range(j, len(a)), key=lambda i, j=j: taxicab(a[i, j]))
            pivots.append(chosen + 1)
            a[[j, chosen]] = a[[chosen, j]]
            divisor = a[j, j].item() or 1.0
            for i in range(j + 1, len(a)):
                a[i, j] = 1 if a[i, j] == divisor else over(a[i, j].item(), divisor)
                for k in range(j + 1, end):
                    a[i, k] = _eliminated(a[i, k].item(), a[i, j].item(), a[j, k].item(), full)
        rows = subtract(a[start:end, end:], a[start:end, :start], a[:start, end:], full)
        rows[:] = substitute(a[start:end, start:end], rows, full, False, unit)
    return a, pivots


def lu_solve(lu, pivots, b, full, of_adjoint=False):
    order = np.arange(len(lu))
    for i, pivot in enumerate(pivots):
        order[[i, pivot - 1]] = order[[pivot - 1, i]]
    if not of_adjoint:
        return substitute(lu, substitute(lu, b[order], full, False, unit), full, True)
    x = substitute(adjoint(lu), substitute(adjoint(lu), b, full, False), full, True, unit)
    return x[np.argsort(order)]


def solve(a, b, full):
    return lu_solve(*lu_factor(a, full), b, full)


def determinant(a, full):
    """The value, if it is in the normal range; the sign; and the logarithm of the size."""
    lu, pivots = lu_factor(a, full)
    factors = [x if pivots[i] == i + 1 else -x for i, x in enumerate(lu.diagonal().tolist())]
    logarithm = total(0.0, [(float(DOUBLE.log(magnitude(x))), 1.0) for x in factors], True)
    power = 0
    while True:
        powers = [exponent(larger_part(x)) for x in factors]
        factors = [over(x, 2.0**p) for x, p in zip(factors, powers, strict=True)]
        power += sum(powers)
        if len(factors) == 1:
            return scaled(factors[0], 2.0**power), phase(factors[0]), logarithm
        odd = factors[len(factors) // 2 * 2 :]
        factors = [*map(times, factors[::2], factors[1::2]), *odd]


def _mirrored(a, flip):
    whole = np.where(np.tri(len(a), dtype=bool), a, flip(a))
    if flip is adjoint:
        np.fill_diagonal(whole, whole.diagonal().real)
    return whole


def _over_block(block, b):
    if len(block) == 1:
        return each(lambda x: over(x, block.item()), b)
    return solve(block, b, True)


def _bunch_kaufman(a):
    alpha, sizes = (1 + math.sqrt(17)) / 8, taxicab(a)
    in_column = sizes[1:, 0].max(initial=0)
    if sizes[0, 0] >= alpha * in_column:
        return 1, 0
    row = int(sizes[1:, 0].argmax()) + 1
    in_row = np.delete(sizes[row], row).max()
    if sizes[0, 0] >= alpha * in_column * (in_column / in_row):
        return 1, 0
    return 1 if sizes[row, row] >= alpha * in_row else 2, row


def ldl_factor(a, full, flip):
    """`flip` is the adjoint or the transpose. For matrices that are not singular."""
    packed, pivots = a.copy(), []
    while (k := len(pivots)) < len(a):
        rest = _mirrored(packed[k:, k:], flip)
        size, row = _bunch_kaufman(rest)
        rest[[size - 1, row]] = rest[[row, size - 1]]
        rest[:, [size - 1, row]] = rest[:, [row, size - 1]]
        rest[size:, :size] = flip(_over_block(rest[:size, :size], rest[:size, size:]))
        is_one_fma = size == 1 and not np.iscomplexobj(a)
        subtract(
            rest[size:, size:], rest[size:, :size], rest[:size, size:], full and not is_one_fma
        )
        packed[k:, k:] = rest
        pivots += [-(k + row + 1)] * 2 if size == 2 else [k + row + 1]
    return np.tril(packed), pivots


def ldl_solve(packed, pivots, b, full, flip):
    x, blocks, start = b.copy(), [], 0
    while start < len(pivots):
        end, row = start + 1 + (pivots[start] < 0), abs(pivots[start]) - 1
        x[[end - 1, row]] = x[[row, end - 1]]
        subtract(x[end:], packed[end:, start:end], x[start:end], full)
        x[start:end] = _over_block(_mirrored(packed[start:end, start:end], flip), x[start:end])
        blocks.append((start, end, row))
        start = end
    for start, end, row in reversed(blocks):
        subtract(x[start:end], flip(packed[end:, start:end]), x[end:], full)
        x[[end - 1, row]] = x[[row, end - 1]]
    return x
