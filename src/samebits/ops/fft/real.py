"""Transforms of real signals. One of even length is read as a complex signal of half the length."""

import torch
from torch import Tensor

from samebits.ops.complex.parts import Complex
from samebits.ops.fft.roots import roots
from samebits.ops.fft.stages import F64, Signals, blank, transform, turned
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value

_sum_and_difference = Formula(lambda x, y: (x + y, x - y))


@Formula
def _separate(*parts: Value, forward: bool) -> tuple[Value, Value]:
    """Entry k of one spectrum from entries k and n/2 - k of the other, and the k-th root."""
    z, mirror, root = map(Complex, parts[::2], parts[1::2])
    even, odd = z + mirror.conj(), z - mirror.conj()
    if forward:
        result = (even + turned(odd.over_i(), root)) * 0.5
    else:
        result = even + turned(odd.times_i(), root.conj())
    return result.re, result.im


def _convert(x: Signals, y: Signals, half: int, forward: bool) -> None:
    re, im = (part[:, 1:half] for part in x)
    root = roots(2 * half, re.device)[:, 1:half]
    out = tuple(part[:, 1:half] for part in y)
    _separate.given(forward=forward)(re, im, re.flip(1), im.flip(1), *root, dtype=F64, out=out)


def from_real(x: Tensor) -> Signals:
    """Entries 0 to n/2 of the forward transform."""
    batch, n = x.shape
    half = n // 2
    if n % 2:
        re, im = (part[:, : half + 1] for part in transform((x, torch.zeros_like(x))))
    else:
        packed = transform((x[:, 0::2], x[:, 1::2]))
        re, im = blank(x, batch, half + 1)
        _convert(packed, (re, im), half, True)
        _sum_and_difference(*(p[:, 0] for p in packed), dtype=F64, out=(re[:, 0], re[:, half]))
        im[:, half].zero_()
    im[:, 0].zero_()
    return re, im


def to_real(x: Signals, n: int) -> tuple[Tensor, ...]:
    """The backward transform of entries 0 to n/2: its even and its odd samples, or all if n is odd.

    The imaginary parts of the entries that are their own mirror images are not read.
    """
    re, im = x
    batch, half = len(re), n // 2
    if n % 2:
        re = torch.cat((re, re[:, 1:].flip(1)), 1)
        im = torch.cat((im.new_zeros(batch, 1), im[:, 1:], -im[:, 1:].flip(1)), 1)
        return (transform((im, re))[1],)
    packed = blank(re, batch, half)
    _convert(x, packed, half, False)
    _sum_and_difference(re[:, 0], re[:, half], dtype=F64, out=tuple(p[:, 0] for p in packed))
    return transform((packed[1], packed[0]))[::-1]
