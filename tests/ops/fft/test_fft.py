import gmpy2
import mpmath
import pytest
import torch
from torch import fft

import samebits
from samebits.ops.fft.roots import roots
from support.oracles import fourier
from support.oracles.oracle import F64, assert_same_bits, data, scattered

LENGTHS = [1, 2, 3, 4, 5, 6, 7, 8, 49, 61, 67, 120, 134, 400, 1009]


def signals(seed, *shape, dtype=F64):
    return torch.view_as_complex(data(seed, *shape, 2, dtype=dtype))


def transforms(x, **options):
    n = x.shape[options.get("dim", -1)]
    return (
        fft.fft(x, **options),
        fft.ifft(x, **options),
        fft.fft(x.real, **options),
        fft.irfft(x, n, **options),
    )


def assert_near(got, want, ulps):
    assert got.shape == want.shape
    assert (got - want).norm() <= ulps * torch.finfo(got.dtype).eps * want.norm()


@pytest.mark.parametrize("n", [1, 2, 24, 400, 1009])
def test_roots_are_correctly_rounded(n, on):
    with mpmath.workprec(200):
        turns = [mpmath.mpf(-2 * k) / n for k in range(n)]
        want = [[float(part(x)) for x in turns] for part in (mpmath.cospi, mpmath.sinpi)]
    with gmpy2.context(precision=10, round=gmpy2.RoundUp):  # the caller's own must not matter
        got = roots(3 * n)[:, ::3]
    assert_same_bits(got, torch.tensor(want, dtype=F64))


@pytest.mark.parametrize("n", LENGTHS)
def test_every_kind_of_length(n):
    x = signals(n, 2, n, dtype=torch.float32)
    wide = x.to(torch.complex128)
    with samebits.enabled():
        results = transforms(x), transforms(wide)
    for single, double, want in zip(*results, transforms(wide), strict=True):
        assert_near(double, want, 6)
        assert_same_bits(single, double.to(single.dtype))


def unsigned(values):
    """A result has no negative zero."""
    x = torch.tensor(values, dtype=torch.complex128 if complex in map(type, values) else F64)
    return torch.view_as_complex(torch.view_as_real(x) + 0.0) if x.is_complex() else x + 0.0


@pytest.mark.parametrize("n", [1, 2, 3, 8, 15, 14, 31, 77, 120, 128, 134])
def test_the_kernels_take_the_defined_steps(n):
    x = signals(n, n)
    z, real = x.tolist(), x.real.tolist()
    want = fourier.forward(z), fourier.backward(z), fourier.from_real(real), fourier.to_real(z, n)
    for batch in (x[None], x.repeat(9, 1)):  # alone, and in the lanes of a vector
        with samebits.enabled():
            unscaled = fft.ifft(batch, norm="forward"), fft.irfft(batch, n, norm="forward")
            got = fft.fft(batch), unscaled[0], fft.rfft(batch.real), unscaled[1]
        for result, values in zip(got, want, strict=True):
            assert_same_bits(result[-1], unsigned(values))


@pytest.mark.parametrize("n", [7, 13])
def test_large_radices_are_exact_sums_whatever_cancels(n):
    x = signals(n, 8, n)
    x[0], x[1, 1:], x[2] = 0.1, 0, fft.ifft(torch.eye(n, dtype=F64)[2])
    x[3] += 1e9
    x[4] *= 1e-310
    x[5] *= 1e300
    x[6, :3] = torch.tensor([1, 2**-53, 2**-200], dtype=F64)
    x[6, 3:] = 0
    with samebits.enabled():
        got = fft.fft(x)
    for result, signal in zip(got, x.tolist(), strict=True):
        assert_same_bits(result, unsigned(fourier.forward(signal)))


@pytest.mark.parametrize("shape", [(3, 6, 10), (5, 70, 66), (1, 2048, 1030)])
def test_planes_stay_in_float64_however_they_are_cut(shape):
    x = torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    wide = x.to(torch.complex128)
    with samebits.enabled():
        got = fft.fft2(x), fft.rfft2(x.real), fft.irfft2(x, shape[1:], norm="forward")
        want = (
            fft.fft(fft.fft(wide, dim=1)),
            fft.fft(fft.rfft(wide.real), dim=1),
            fft.irfft(fft.ifft(wide, dim=1, norm="forward"), shape[2], norm="forward"),
        )
    for result, by_lines in zip(got, want, strict=True):
        assert torch.equal(result, by_lines.to(result.dtype))


def test_the_whole_spectrum_of_a_real_plane():
    x = data(6, 4, 3, 7, dtype=F64)
    with samebits.enabled():
        got = torch._fft_r2c(x, [0, 2], 0, False)
    assert_near(got, fft.fftn(x, dim=(0, 2)), 6)


@pytest.mark.parametrize("n", [7, 60, 134, 4100])
def test_bits_ignore_batch_and_layout(n, on):
    x = signals(1, 20, n)
    results = transforms(x), transforms(x[3]), transforms(scattered(x[2:5].T), dim=0)
    for together, alone, columns in zip(*results, strict=True):
        assert_same_bits(alone, together[3])
        assert_same_bits(columns.T, together[2:5])


def test_a_batch_that_is_worked_in_parts(on):
    x = data(2, 400, 400)
    assert_same_bits(fft.rfft(x)[-2:], fft.rfft(x[-2:]))


@pytest.mark.parametrize("norm", ["forward", "backward", "ortho"])
@pytest.mark.parametrize("dim", [(1, 2), (2, 0), (0, 1, 2)])
def test_several_dimensions(dim, norm):
    x = signals(3, 4, 5, 6)
    cases = [(f, x) for f in (fft.fftn, fft.ifftn, fft.irfftn, fft.hfftn)]
    cases += [(f, x.real) for f in (fft.fftn, fft.rfftn, fft.ihfftn)]
    with samebits.enabled():
        results = [f(signal, dim=dim, norm=norm) for f, signal in cases]
    for got, (f, signal) in zip(results, cases, strict=True):
        assert_near(got, f(signal, dim=dim, norm=norm), 6)


def test_simple_spectra_are_exact(on):
    assert fft.fft(torch.tensor([0.0, 1, 0, 0])).tolist() == [1, -1j, -1, 1j]
    assert fft.rfft(torch.ones(64)).tolist() == [64] + [0] * 32


def test_stft_and_its_inverse():
    x, window = data(4, 2, 2000), torch.hann_window(400)
    with samebits.enabled():
        spectrum = torch.stft(x, 400, 160, window=window, return_complex=True)
        restored = torch.istft(spectrum, 400, 160, window=window)
    want = torch.stft(x.double(), 400, 160, window=window.double(), return_complex=True)
    assert spectrum.stride() == want.stride()
    assert_near(spectrum, want, 1)
    assert_near(restored, x[:, : restored.shape[1]], 2)


@pytest.mark.parametrize("function", [fft.ihfft2, fft.ihfftn])
def test_out_is_written_for_a_single_dimension(function, on):
    x, out = data(5, 5, 2), torch.empty(0, dtype=torch.complex64)
    function(x, dim=(0,), out=out)
    assert_same_bits(out, fft.ihfft(x, dim=0))
