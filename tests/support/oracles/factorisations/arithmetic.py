"""The steps that the factorisations are made of, one float at a time, with MPFR's fma.

Matrices are NumPy arrays of float64 or complex128, which only hold the numbers. `full` is True for
those dtypes, and False for float32 and complex64.
"""

import math

import gmpy2
import numpy as np

DOUBLE = gmpy2.ieee(64)
ROUNDOFF, NEGLIGIBLE = 2.0**-53, 2.0**-400


def fma(a, b, c):
    return float(DOUBLE.fma(a, b, c))


def is_complex(*values):
    return any(isinstance(x, complex) for x in values)


def by_parts(function, *values):
    if is_complex(*values):
        return complex(function(*(x.real for x in values)), function(*(x.imag for x in values)))
    return function(*values)


def chain(high, terms, full):
    """The high and low parts of a real sum."""
    low = 0.0
    for a, b in terms:
        if full:
            after = high + a * b
            taken = after - high
            high, low = after, low + ((high - (after - taken)) + fma(a, b, -taken))
        else:
            high = fma(a, b, high)
    return high, low


def total(start, terms, full, sign=1):
    """start + sign * (the sum of the terms' products). Zero is +0."""
    if not is_complex(start):
        high, low = chain(start * sign, terms, full)
        return (high + low) * sign + 0.0
    terms = list(terms)
    real = [t for a, b in terms for t in ((a.real, b.real), (-a.imag, b.imag))]
    imaginary = [t for a, b in terms for t in ((a.imag, b.real), (a.real, b.imag))]
    return complex(total(start.real, real, full, sign), total(start.imag, imaginary, full, sign))


def accumulate(c, a, b, full, sign):
    if a.shape[1]:
        rows, columns = a.tolist(), b.T.tolist()
        for i, j in np.ndindex(c.shape):
            c[i, j] = total(c[i, j].item(), zip(rows[i], columns[j], strict=True), full, sign)
    return c


def subtract(c, a, b, full):
    return accumulate(c, a, b, full, -1)


def product(a, b, full):
    return accumulate(np.zeros((len(a), b.shape[1]), np.result_type(a, b)), a, b, full, 1)


def adjoint(a):
    return a.conj().T


def each(function, x, *others):
    return np.array([function(y, *others) for y in x.ravel().tolist()], x.dtype).reshape(x.shape)


def scaled(x, factor):
    return by_parts(lambda part: part * factor, x)


def times(x, y):
    return total(0j, [(x, y)], True) if is_complex(x, y) else x * y


def taxicab(x):
    return abs(x.real) + abs(x.imag)


def larger_part(x):
    return max(abs(x.real), abs(x.imag))


def largest_part(x):
    return max(map(larger_part, x.ravel().tolist()), default=0.0)


def safe_scale(size):
    return 2.0**700 if size < 2.0**-400 else 2.0**-700 if size > 2.0**400 else 1.0


def exponent(size):
    return max(math.frexp(size)[1] - 1, -1022) if size else -1022


def squares(values):
    return [(p, p) for x in values for p in ((x.real, x.imag) if is_complex(x) else (x,))]


def sum_of_squares(x, full, factor=1.0):
    return total(0.0, squares(scaled(y, factor) for y in np.ravel(x, "F").tolist()), full)


def norm(x, full):
    factor = safe_scale(largest_part(x))
    return math.sqrt(sum_of_squares(x, full, factor)) / factor


def magnitude(x):
    return norm(np.array([x]), True) if x.imag else abs(x.real)


def over(x, y):
    if not y.imag:
        return by_parts(lambda part: part / y.real, x)
    above, below = safe_scale(larger_part(x)), safe_scale(larger_part(y))
    x, y = scaled(x, above), scaled(y, below)
    quotient = over(times(x, y.conjugate()), sum_of_squares([y], True))
    return quotient if above == below else scaled(over(quotient, above), below)


def phase(x):
    x = scaled(x, safe_scale(larger_part(x)))
    return over(x, magnitude(x)) if x else type(x)(0)


def normalised(a):
    unit = 2.0 ** exponent(largest_part(a))
    return each(lambda x: over(x, unit), a), unit
