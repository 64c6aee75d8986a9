from fractions import Fraction

import pytest
import torch

import samebits
from support.oracles.oracle import F32, F64, assert_same_bits, data, exact_sum, rounded, scattered


def numbers(seed, *shape, dtype=F32):
    return torch.view_as_complex(data(seed, *shape, 2, dtype=dtype, spread=20))


def exact_addmm(bias, a, b, beta, alpha):
    def entry(c, row, column):
        pairs = list(zip(row, column, strict=True))
        re = exact_sum(t for x, y in pairs for t in ((x.real, y.real), (-x.imag, y.imag)))
        im = exact_sum(t for x, y in pairs for t in ((x.real, y.imag), (x.imag, y.real)))
        parts = (Fraction(alpha) * s + beta * Fraction(t) for s, t in ((re, c.real), (im, c.imag)))
        return complex(*(rounded(part, a.dtype.to_real()) for part in parts))

    rows = zip(bias.tolist(), a.tolist(), strict=True)
    return torch.tensor(
        [[entry(c, row, b[:, j].tolist()) for j, c in enumerate(cs)] for cs, row in rows],
        dtype=a.dtype,
    )


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(("m", "n"), [(2, 5), (5, 2)])
def test_each_part_is_one_exact_sum(m, n, dtype):
    a, b, c = (numbers(i, *s, dtype=dtype) for i, s in enumerate(((m, 9), (9, n), (m, n))))
    plain, scaled = exact_addmm(c, a, b, 0, 1), exact_addmm(c, a, b, 3, -0.75)
    lazy = scattered(a.conj().resolve_conj()).conj()
    with samebits.enabled():
        assert_same_bits(lazy @ scattered(b), plain)
        assert_same_bits(torch.bmm(a[None], b[None])[0], plain)
        assert_same_bits(a @ b[:, 1], plain[:, 1])
        assert_same_bits(a[0] @ b[:, 1], plain[0, 1])
        assert_same_bits(torch.vdot(a[0].conj(), b[:, 1]), plain[0, 1])
        assert_same_bits(torch.addmm(c, lazy, b, beta=3, alpha=-0.75), scaled)
        assert_same_bits(torch.addmv(c[:, 0], a, b[:, 0], beta=3, alpha=-0.75), scaled[:, 0])
        thirds = a.view(m, 3, 3).transpose(0, 1), b.view(3, 3, n)
        assert_same_bits(torch.addbmm(c, *thirds, beta=3, alpha=-0.75), scaled)


@pytest.mark.parametrize("beta", [0, 2 - 1j])
def test_complex_coefficients(beta):
    a, b, c = numbers(1, 3, 4), numbers(2, 4, 2), numbers(3, 2) + (0 if beta else torch.nan)
    with samebits.enabled():
        got = torch.addmm(c, a, b, beta=beta, alpha=0.5 + 3j)
    want = torch.addmm(*(x.to(torch.complex128) for x in (c, a, b)), beta=beta, alpha=0.5 + 3j)
    torch.testing.assert_close(got, want.to(got.dtype), rtol=2e-7, atol=0)
