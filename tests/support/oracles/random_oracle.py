"""The streams of docs/random.md, in integers and NumPy. Shares no code with samebits."""

import math
from fractions import Fraction

import numpy as np
import torch

from support.oracles.oracle import F64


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


def keys(seed, count):
    """The keys of the first calls after `manual_seed`: pairs of the Mersenne Twister's outputs."""
    words = np.random.RandomState(seed).randint(2**32, size=(count, 2), dtype=np.uint32)
    return [high << 32 | low for high, low in words.tolist()]


def words(key, bits, count, stream=0, start=0):
    places = (divmod(i * bits, 128) for i in range(start, start + count))
    return [philox(block + (stream << 64), key) >> shift & 2**bits - 1 for block, shift in places]


class Variates:
    def __init__(self, dtype):
        wide = dtype is F64
        self.real, self.bits = (np.float64, 64) if wide else (np.float32, 32)
        self.precision, self.degree = (53, 9) if wide else (24, 4)

    def signed(self, ws):
        values = [w - (w >> self.bits - 1 << self.bits) for w in ws]
        return np.array(values, dtype=np.int64).astype(self.real)

    def horner(self, y, denominator):
        total = np.zeros_like(y)
        for j in range(self.degree, -1, -1):
            total = total * y + self.real(1 / denominator(j))
        return total

    def uniform(self, ws):
        kept = [w >> self.bits - self.precision for w in ws]
        return np.ldexp(np.array(kept, dtype=self.real), -self.precision)

    def exponential(self, ws):
        d = np.ldexp(self.signed(ws) + self.real(0.5), -self.bits)
        m, exponent = np.frexp(np.where(d < 0, d + 1, d))
        is_small = m < self.real(math.sqrt(0.5))
        m, k = np.where(is_small, m + m, m), (is_small - exponent).astype(self.real)
        f = np.where(k == 0, d, m - 1)
        s = f / (f + 2)
        return k * self.real(math.log(2)) - (s + s) * self.horner(s * s, lambda j: 2 * j + 1)

    def circle(self, ws):
        a = self.signed([(4 * w + 2) % 2**self.bits for w in ws])
        a = a * self.real(math.ldexp(math.pi / 2, -self.bits))
        x = self.horner(-a * a, lambda j: math.factorial(2 * j))
        y = self.horner(-a * a, lambda j: math.factorial(2 * j + 1)) * a
        quarter = np.array([w >> self.bits - 2 for w in ws])
        return np.choose(quarter, [x, y, -x, -y]), np.choose(quarter, [y, x, -y, -x])

    def normal(self, ws):
        radius = np.sqrt(self.exponential(ws[::2]) * 2)
        return np.stack([part * radius for part in self.circle(ws[1::2])], axis=1).ravel()


def coins(key, p, count):
    below = [Fraction(2 * w + 1, 2**33) < p for w in words(key, 32, count)]
    return torch.tensor(below, dtype=torch.bool)


def integer(key, position, low, high):
    span = high - low
    for stream in range(128):
        offset, rest = divmod(words(key, 64, 1, stream, position)[0] * span, 2**64)
        if rest >= 2**64 % span:
            break
    return low + offset
