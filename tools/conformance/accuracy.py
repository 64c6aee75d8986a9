"""Holds results to their documented error, with stock PyTorch in float64 as the reference."""

import math

import torch
from documented import ONE_ROUNDING
from tensors import Mismatch, numbers, tensors_in

# A step that cancels magnifies the errors before it. How much shows in stock's error on the same
# sample, which is one draw by chance, so ours may be this many times as large.
CHANCE = 8
CHANCE_IN_FLOAT64 = 32  # there it must cover stock's error too, and is judged from float32
# However badly stock does, no result may be further off than this share of the largest value.
CEILING = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
# The samples are of the order of 1, so a result far below this has come from cancellation.
FLOOR = 0.1
REFERENCE_ERROR = 2.0**-40  # of the largest value


def require_alike(got, want, label):
    got, want = ([(list(x.shape), x.dtype, x.layout) for x in tensors_in(t)] for t in (got, want))
    if got != want:
        raise Mismatch(f"{label} is {got}, not {want}")


def _largest(x):
    return float(x.nan_to_num(0, 0, 0).abs().max()) if x.numel() else 0.0


def _within(got, want, distance):
    """For each element. Infinities and NaN have to match."""
    return torch.isclose(got, want, rtol=0, atol=distance, equal_nan=True)


def _epsilon(x):
    is_float = x is not None and (x.is_floating_point() or x.is_complex())
    return torch.finfo(x.dtype).eps if is_float else 0


def _is_accurate(ours, stock, other, allowed, has_ceiling):
    """For each element. `other` is stock's in another precision, if it has one."""
    got, want, eps = numbers(ours), numbers(stock), _epsilon(ours)
    if not eps:
        return got == want
    has_reference = 0 < _epsilon(other) < eps
    truth = numbers(other) if has_reference else want
    scale = _largest(truth) + FLOOR
    ceiling = CEILING.get(ours.dtype.to_real(), 0) * scale if has_ceiling else math.inf
    if not has_reference:  # then stock's error counts too, and its float32 shows the cancellation
        seen = _largest(numbers(other) - want) / _epsilon(other) if _epsilon(other) > eps else 0
        distance = eps * ((allowed.ours + allowed.stock) * scale + CHANCE_IN_FLOAT64 * seen)
        return _within(got, want, min(distance, ceiling))

    rounded = numbers(other.to(ours.dtype))
    off, stock_off = (got - truth).abs(), (want - truth).abs()
    # Where the dtype's range is exceeded on the way, both give an infinity or NaN.
    accurate = _within(got, rounded, 0) | (~got.isfinite() & _within(got, want, 0))
    if allowed.is_rounded_once:
        # The contract takes 16-bit results with a scalar through float32, as does `to`.
        twice = truth.abs() * 2.0**-23 * (eps > 2.0**-23)
        return accurate | (off <= (rounded - truth).abs() + twice + REFERENCE_ERROR * scale)
    is_narrow = eps > 2.0**-23  # then each step works in float32, and rounds once at its end
    documented = eps * scale * (ONE_ROUNDING * allowed.steps if is_narrow else allowed.ours)
    distance = min(documented + CHANCE * _largest(stock_off), ceiling)
    accurate |= _within(got, truth, distance) | _within(got, want, distance)
    # Where cancellation leaves only noise, ours may be no further off than stock's.
    return accurate | ((off <= stock_off) & stock_off.isfinite() & is_narrow)


def require_accurate(got, want, other, allowed, label, excuses=(), has_ceiling=True):
    """Of nested results: ours, stock's, and stock's in float64, or in float32 for float64."""
    if isinstance(want, (bool, int)) and got != want:
        raise Mismatch(f"{label} is {got}, not {want}")
    require_alike(got, want, label)
    got, want, other = tensors_in(got), tensors_in(want), tensors_in(other)
    for i, (ours, stock) in enumerate(zip(got, want, strict=True)):
        is_comparable = len(other) == len(got) and other[i].shape == ours.shape
        reference = other[i] if is_comparable else None
        accurate = _is_accurate(ours, stock, reference, allowed, has_ceiling)
        for accepts in () if accurate.all() else excuses:
            accurate |= accepts(numbers(ours), numbers(stock))
        if not accurate.all():
            at = int((~accurate).nonzero()[0])
            found = f"{numbers(ours)[at]}, where stock has {numbers(stock)[at]}"
            if is_comparable:
                found += f" and in {other[i].dtype} {numbers(other[i])[at]}"
            raise Mismatch(f"{label} {i} at {at}: {found}")
