"""The complex transform of a batch of signals, in float64.

Decimation in frequency: a stage of radix r splits each of S pending transforms of length r * m
into r of length m. Which steps an output takes depends on the length alone; only the memory layout
depends on the batch.
"""

import dataclasses
import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.ops.complex.parts import Complex
from samebits.ops.fft.roots import cached, roots
from samebits.primitives import sums
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, fma

Signals = tuple[Tensor, Tensor]
"""The real and the imaginary parts, each of shape (batch, length)."""

F64 = torch.float64
_LARGEST_RADIX = 61
_LONG_RUN = 16

# A kernel has at most four results, so a butterfly is made of several, each giving these outputs.
_OUTPUTS = {2: ((0, 1),), 3: ((0,), (1, 2)), 4: ((0, 2), (1, 3)), 5: ((0,), (1, 4), (2, 3))}


def turned(z: Complex, w: Complex) -> Complex:
    return Complex(fma(z.re, w.re, -(z.im * w.im)), fma(z.re, w.im, z.im * w.re))


@Formula
def _turn(a: Value, b: Value, c: Value, d: Value) -> tuple[Value, Value]:
    z = turned(Complex(a, b), Complex(c, d))
    return z.re, z.im


def _butterfly(x: Sequence[Complex], k: int) -> Complex:
    """Output k of the transform of 2 to 5 values."""
    r = len(x)
    if r == 2:
        return x[0] - x[1] if k else x[0] + x[1]
    if r == 4:
        even, odd = _butterfly(x[::2], k % 2), _butterfly(x[1::2], k % 2)
        return _butterfly((even, odd.over_i() if k % 2 else odd), k // 2)
    pairs = [(x[j] + x[r - j], x[j] - x[r - j]) for j in range(1, r // 2 + 1)]
    if k == 0:
        return x[0] + functools.reduce(Complex.__add__, [total for total, _ in pairs])
    cosines, sines = roots(r, torch.device("cpu")).tolist()
    even, odd = x[0], pairs[0][1] * sines[min(k, r - k)]
    for j, (total, difference) in enumerate(pairs, 1):
        c, s = (row[j * min(k, r - k) % r] for row in (cosines, sines))
        even = Complex(fma(total.re, c, even.re), fma(total.im, c, even.im))
        if j > 1:
            odd = Complex(fma(difference.re, s, odd.re), fma(difference.im, s, odd.im))
    return even + odd.times_i() if k < r - k else even - odd.times_i()


@Formula
def _butterflies(*parts: Value, radix: int, outputs: tuple[int, ...]) -> tuple[Value, ...]:
    """Takes the real parts, the imaginary parts, and any twiddles of the outputs other than 0."""
    x = list(map(Complex, parts[:radix], parts[radix : 2 * radix]))
    twiddles = list(map(Complex, parts[2 * radix :: 2], parts[2 * radix + 1 :: 2]))
    results: list[Value] = []
    for k in outputs:
        y = _butterfly(x, k)
        y = turned(y, twiddles.pop(0)) if k and twiddles else y
        results += y.re, y.im
    return tuple(results)


@dataclasses.dataclass(frozen=True)
class _Stage:
    radix: int
    twiddles: list[tuple[Tensor, ...]]  # by output; none for output 0, or in the last stage

    def run(self, x: Signals, y: Signals) -> None:
        """From parts of shape (batch, S, r, m) to parts of shape (batch, r, S, m)."""
        targets = list(zip(y[0].unbind(1), y[1].unbind(1), strict=True))
        if self.radix in _OUTPUTS:
            parts = *x[0].unbind(2), *x[1].unbind(2)
            for outputs in _OUTPUTS[self.radix]:
                twiddles = [part for k in outputs for part in self.twiddles[k]]
                out = tuple(part for k in outputs for part in targets[k])
                kernel = _butterflies.given(radix=self.radix, outputs=outputs)
                kernel(*parts, *twiddles, dtype=F64, out=out)
            return
        rows = torch.cat([part.mT for part in x], -1)
        results = sums.matmul(rows.flatten(0, 2), _matrix(self.radix, rows.device), dtype=F64)
        columns = results.view(rows.shape).unbind(-1)
        for k, twiddle in enumerate(self.twiddles):
            _turn(*columns[k :: self.radix], *(twiddle or (1.0, 0.0)), out=targets[k])


@cached
def _matrix(n: int, device: torch.device) -> Tensor:
    """The transform as a real matrix, for rows of n real parts and then n imaginary parts."""
    k = torch.arange(n, device=device)
    re, im = roots(n, device)[:, k[:, None] * k % n]
    return torch.cat((torch.cat((re, im), 1), torch.cat((-im, re), 1)))


def _radices(n: int) -> list[int] | None:
    """Fours, then primes in rising order; None if one of them is too large."""
    radices = []
    for radix in (4, *range(2, _LARGEST_RADIX + 1)):
        while n % radix == 0:
            radices.append(radix)
            n //= radix
    return radices if n == 1 else None


@cached
def _plan(n: int, device: torch.device) -> list[_Stage] | None:
    radices = _radices(n)
    if radices is None:
        return None
    table, stages, pending = roots(n, device), [], 1
    for radix in radices:
        m = n // (pending * radix)
        twiddles = [
            table[:, :: k * pending][:, :m].contiguous().unbind() if k and m > 1 else ()
            for k in range(radix)
        ]
        stages.append(_Stage(radix, twiddles))
        pending *= radix
    return stages


def blank(like: Tensor, *shape: int, innermost: int = -1) -> Signals:
    """Unwritten parts. The batch, which comes first, is innermost in memory if it is long."""
    innermost = 0 if shape[0] >= _LONG_RUN else innermost % len(shape)
    outer = shape[:innermost] + shape[innermost + 1 :]
    re, im = like.new_empty((2, *outer, shape[innermost]), dtype=F64).movedim(-1, innermost + 1)
    return re, im


def transform(x: Signals) -> Signals:
    """The sums of x[j] exp(-2 pi i j k / n). Swapping the parts before and after flips the sign."""
    batch, n = x[0].shape
    stages = _plan(n, x[0].device)
    if stages is None:
        return _by_convolution(x)
    pending = 1
    for stage in stages:
        r, m = stage.radix, n // (pending * stage.radix)
        y = blank(x[0], batch, r * pending, m, innermost=2 if m >= pending else 1)
        inputs, outputs = (batch, pending, r, m), (batch, r, pending, m)
        stage.run((x[0].view(inputs), x[1].view(inputs)), (y[0].view(outputs), y[1].view(outputs)))
        x, pending = y, r * pending
    return x[0].view(batch, n), x[1].view(batch, n)


@cached
def _chirps(n: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The parts of c[k] = exp(-pi i k^2 / n), and of the spectrum of conj(c) over its length."""
    length = min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5))
    k = torch.arange(n, device=device)
    chirp = roots(2 * n, device)[:, k * k % (2 * n)]
    re, im = torch.cat((chirp, chirp.new_zeros(2, length - 2 * n + 1), chirp[:, 1:].flip(1)), 1)
    return chirp, torch.cat(transform((re[None], -im[None]))) / length


def _by_convolution(x: Signals) -> Signals:
    """Bluestein's method: as 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution."""
    batch, n = x[0].shape
    chirp, spectrum = _chirps(n, x[0].device)
    re, im = (part.zero_() for part in blank(x[0], batch, spectrum.shape[1]))
    _turn(*x, *chirp, dtype=F64, out=(re[:, :n], im[:, :n]))
    re, im = _turn(*transform((re, im)), *spectrum)
    im, re = transform((im, re))
    return _turn(re[:, :n], im[:, :n], *chirp)
