"""The steps of the Fourier transforms, one number at a time. The kernels must give their bits."""

import functools
from fractions import Fraction

import mpmath


def fma(a, b, c):
    return float(Fraction(a) * Fraction(b) + Fraction(c))


@functools.cache
def root(k, n):
    with mpmath.workprec(200):
        turn = mpmath.mpf(-2 * k) / n
        return complex(float(mpmath.cospi(turn)), float(mpmath.sinpi(turn)))


def turned(z, w):
    return complex(fma(z.real, w.real, -z.imag * w.imag), fma(z.real, w.imag, z.imag * w.real))


def add_multiple(total, z, factor):
    return complex(fma(z.real, factor, total.real), fma(z.imag, factor, total.imag))


def swapped(x):
    return [complex(z.imag, z.real) for z in x]


def butterfly(x, k):
    r = len(x)
    if r == 2:
        return x[0] - x[1] if k else x[0] + x[1]
    if r == 4:
        even, odd = butterfly(x[::2], k % 2), butterfly(x[1::2], k % 2)
        return butterfly([even, odd * -1j if k % 2 else odd], k // 2)
    if r > 5:
        terms = [(z, root(j * k % r, r)) for j, z in enumerate(x)]
        terms = [[Fraction(p) for p in (z.real, z.imag, w.real, w.imag)] for z, w in terms]
        re = sum(a * c - b * s for a, b, c, s in terms)
        return complex(float(re), float(sum(a * s + b * c for a, b, c, s in terms)))
    pairs = range(1, r // 2 + 1)
    if k == 0:
        return x[0] + functools.reduce(complex.__add__, [x[j] + x[r - j] for j in pairs])
    even, odd = x[0], 0j
    for j in pairs:
        w = root(j * min(k, r - k) % r, r)
        even = add_multiple(even, x[j] + x[r - j], w.real)
        odd = add_multiple(odd, x[j] - x[r - j], w.imag)
    return even + odd * 1j if k < r - k else even - odd * 1j


def forward(x):
    n = rest = len(x)
    radices = []
    for radix in (4, *range(2, 62)):
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    if rest > 1:
        return by_convolution(x)
    if n == 1:
        return x
    r, m, result = radices[0], n // radices[0], [0j] * n
    for k in range(r):
        result[k::r] = forward([turned(butterfly(x[j::m], k), root(j * k, n)) for j in range(m)])
    return result


def backward(x):
    return swapped(forward(swapped(x)))


def by_convolution(x):
    n = len(x)
    length = min(odd << k for odd in (1, 3, 5) for k in range(40) if odd << k >= 2 * n - 1)
    chirp = [root(k * k % (2 * n), 2 * n) for k in range(n)]
    window = [w.conjugate() for w in (*chirp, *[0j] * (length - 2 * n + 1), *chirp[:0:-1])]
    spectrum = [complex(z.real / length, z.imag / length) for z in forward(window)]
    padded = [*map(turned, x, chirp), *[0j] * (length - n)]
    return list(map(turned, backward(list(map(turned, forward(padded), spectrum))), chirp))


def from_real(x):
    n, half = len(x), len(x) // 2
    if n % 2:
        first, *rest = forward(list(map(complex, x)))
        return [complex(first.real), *rest[:half]]
    z = forward(list(map(complex, x[::2], x[1::2])))
    pairs = [(z[k], z[half - k].conjugate(), root(k, n)) for k in range(1, half)]
    middle = [(a + b + turned((a - b) * -1j, w)) * 0.5 for a, b, w in pairs]
    return [complex(z[0].real + z[0].imag), *middle, complex(z[0].real - z[0].imag)]


def to_real(x, n):
    half = n // 2
    if n % 2:
        whole = [complex(x[0].real), *x[1 : half + 1], *(z.conjugate() for z in x[half:0:-1])]
        return [z.real for z in backward(whole)]
    pairs = [(x[k], x[half - k].conjugate(), root(k, n).conjugate()) for k in range(1, half)]
    ends = complex(x[0].real + x[half].real, x[0].real - x[half].real)
    packed = backward([ends, *(a + b + turned((a - b) * 1j, w) for a, b, w in pairs)])
    return [part for z in packed for part in (z.real, z.imag)]
