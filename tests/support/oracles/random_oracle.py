"""The streams of docs/random.md, in integers and NumPy. Shares no code with samebits."""

import math
from fractions import Fraction

import gmpy2
import numpy as np
import torch

_WIDE = gmpy2.context(precision=300)
_FDLIBM = [
    *(6.666666666666735130e-01, 3.999999999940941908e-01, 2.857142874366239149e-01),
    *(2.222219843214978396e-01, 1.818357216161805012e-01, 1.531383769920937332e-01),
    1.479819860511658591e-01,
]


def philox(counter, key):
    """Philox4x32-10 of a 128-bit counter under a 64-bit key."""
    x = [counter >> 32 * i & 0xFFFFFFFF for i in range(4)]
    k = [key & 0xFFFFFFFF, key >> 32]
    for _ in range(10):
        high0, low0 = divmod(x[0] * 0xD2511F53, 2**32)
        high2, low2 = divmod(x[2] * 0xCD9E8D57, 2**32)
        x = [high2 ^ x[1] ^ k[0], low2, high0 ^ x[3] ^ k[1], low0]
        k = [(k[0] + 0x9E3779B9) % 2**32, (k[1] + 0xBB67AE85) % 2**32]
    return sum(word << 32 * i for i, word in enumerate(x))


def twister(seed, count):
    return np.random.RandomState(seed).randint(2**32, size=count, dtype=np.uint32).tolist()


def keys(seed, count):
    """The first 64-bit words after `manual_seed`: pairs of the Mersenne Twister's outputs."""
    outputs = twister(seed, 2 * count)
    return [high << 32 | low for high, low in zip(outputs[::2], outputs[1::2], strict=True)]


def words(key, bits, count, stream=0, start=0):
    places = (divmod(i * bits, 128) for i in range(start, start + count))
    return [philox(block + (stream << 64), key) >> shift & 2**bits - 1 for block, shift in places]


def horner(y, denominators):
    total = np.zeros_like(y)
    for denominator in reversed(denominators):
        total = total * y + y.dtype.type(1 / denominator)
    return total


def factorials(first, last):
    return [math.factorial(n) for n in range(first, last + 1, 2)]


class Variates:
    """What the rejection samplers make of 64-bit Philox words."""

    @staticmethod
    def signed(ws):
        return np.array([w - (w >> 63 << 64) for w in ws], dtype=np.int64).astype(float)

    @staticmethod
    def uniform(ws):
        return np.ldexp(np.array([w >> 11 for w in ws], dtype=float), -53)

    @classmethod
    def exponential(cls, ws):
        d = np.ldexp(cls.signed(ws) + 0.5, -64)
        m, exponent = np.frexp(np.where(d < 0, d + 1, d))
        is_small = m < math.sqrt(0.5)
        m, k = np.where(is_small, m + m, m), is_small - exponent
        f = np.where(k == 0, d, m - 1)
        s = f / (f + 2)
        return k * math.log(2) - (s + s) * horner(s * s, range(1, 20, 2))

    @classmethod
    def circle(cls, ws):
        a = cls.signed([(4 * w + 2) % 2**64 for w in ws]) * math.ldexp(math.pi / 2, -64)
        x, y = horner(-a * a, factorials(0, 18)), horner(-a * a, factorials(1, 19)) * a
        quarter = np.array([w >> 62 for w in ws])
        return np.choose(quarter, [x, y, -x, -y]), np.choose(quarter, [y, x, -y, -x])

    @classmethod
    def normal(cls, ws):
        radius = np.sqrt(cls.exponential(ws[::2]) * 2)
        return np.stack([part * radius for part in cls.circle(ws[1::2])], axis=1).ravel()


def uniforms(seed, count, real):
    """The first draws of `rand` after `manual_seed`, for np.float32 or np.float64."""
    ws, bits = (keys(seed, count), 53) if real is np.float64 else (twister(seed, count), 24)
    return np.ldexp(np.array([w % 2**bits for w in ws], dtype=real), -bits)


def pieces(value, *lengths):
    """Numbers of so many bits, each the nearest to what the earlier ones leave of the value."""
    for length in lengths:
        piece = gmpy2.context(precision=length).plus(value)
        value = _WIDE.sub(value, piece)
        yield float(piece)


def minus_log(u):
    """L(u)."""
    real = u.dtype.type
    m, exponent = np.frexp(1 - u)
    is_small = m < real(float.fromhex("0x1.6a09ep-1"))
    f, k = np.where(is_small, m + m, m) - 1, (is_small - exponent).astype(real)
    s, h = f / (f + 2), f / 2 * f
    z = s * s
    if real is np.float32:
        high, tail = 45426 / 2**16, horner(z, [3 / 2, 5 / 2, 7 / 2, 9 / 2]) * z
    else:
        c, z2 = _FDLIBM, z * z
        high = 2977044471 / 2**32
        tail = z * c[0] + z2 * (z * c[2] + c[1]) + z2 * z2 * (z * c[4] + c[3])
        tail = tail + z2 * z2 * z2 * (z * c[6] + c[5])
    low = real(float(_WIDE.sub(_WIDE.log(2), high)))
    return k * real(high) + ((h - (s * (h + tail) - k * low)) - f)


def direction(u):
    """D(u)."""
    real, q = u.dtype.type, np.rint(4 * u)
    angle, half_pi = u * real(2 * math.pi), _WIDE.asin(1)
    if real is np.float32:
        p = [real(piece) for piece in pieces(half_pi, 21, 21, 24)]
        x = angle - q * p[0] - q * p[1] - q * p[2]
        cos, sin = (
            horner(-x * x, factorials(0, 8)),
            horner(-x * x, factorials(3, 9)) * -(x * x) * x + x,
        )
    else:
        p = list(pieces(half_pi, 50, 50, 53))
        x, low = exact_sum(angle - q * p[0], -q * p[1])
        a = np.rint(x * 2**16) / 2**16
        b, z = x - a + (low - q * p[2]), x * x
        d, sixth = b * (a + x), a * a * a * (1 / 6)
        cos = 1 - a * a / 2 + (z * z * horner(-z, factorials(4, 18)) - d / 2)
        rest = a * a * a - 4 * sixth - 2 * sixth + (a * d + b * z)
        head, tail = exact_sum(a, -sixth)
        sin = head + (tail + (b + (x * (z * z) * horner(-z, factorials(5, 19)) - rest * (1 / 6))))
    turns = q.astype(int) % 4
    return np.choose(turns, [cos, -sin, -cos, sin]), np.choose(turns, [sin, cos, -sin, -cos])


def exact_sum(a, b):
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    return a + b, np.array([math.fsum([x, y, -(x + y)]) for x, y in pairs])


def normals_in_blocks(u):
    radii, angles = u.reshape(-1, 2, 8).transpose(1, 0, 2).reshape(2, -1)
    radius = np.sqrt(minus_log(radii) * 2)
    return np.stack([(part * radius).reshape(-1, 8) for part in direction(angles)], 1).ravel() + 0


def normals_in_pairs(u):
    radius = np.sqrt(minus_log(u[1::2]) * 2)
    return np.stack([part * radius for part in direction(u[::2])], 1).ravel() + 0


def coins(key, p, count):
    below = [Fraction(2 * w + 1, 2**33) < p for w in words(key, 32, count)]
    return torch.tensor(below, dtype=torch.bool)
