"""Comparisons of nested results."""

import torch

import samebits

# Allowed distance from stock, or from stock's float64 result, as a share of the largest value.
TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


class Mismatch(Exception):
    pass


def mapped(function, tree):
    if isinstance(tree, torch.Tensor):
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(function, value) for key, value in tree.items()}
    if isinstance(tree, (list, tuple)) and not isinstance(tree, torch.Size):
        return (list if isinstance(tree, list) else tuple)(mapped(function, x) for x in tree)
    return tree


def tensors_in(tree):
    found = []
    mapped(found.append, tree)
    return found


def dense(x):
    with samebits.stock():
        return x.detach().to_dense().resolve_conj().resolve_neg()


def strided(x):
    """The same values with the dimensions reversed in memory, and a gap after each element."""
    if x.layout != torch.strided or x.ndim == 0:
        return x.clone()
    room = x.new_zeros((*x.shape[::-1], 2))
    return room[..., 1].permute(*reversed(range(x.ndim))).copy_(x)


def require_same(got, want, label):
    got, want = ([samebits.fingerprint(dense(x)) for x in tensors_in(t)] for t in (got, want))
    if got != want:
        raise Mismatch(f"other bits with {label}")


def _numbers(x):
    x = dense(x)
    return (torch.view_as_real(x.cdouble()) if x.is_complex() else x.double()).flatten()


def _is_close(got, want, tolerance):
    """For each element. Infinities and NaN have to match."""
    scale = want.nan_to_num(0, 0, 0).abs().max() if want.numel() else 0
    return torch.isclose(got, want, rtol=0, atol=tolerance * (float(scale) + 0.1), equal_nan=True)


def require_close(got, want, exact, label, values=True, excuses=()):
    if not tensors_in(want) and isinstance(want, (bool, int)) and values and got != want:
        raise Mismatch(f"{label} is {got}, not {want}")
    got, want, exact = tensors_in(got), tensors_in(want), tensors_in(exact)
    if [(x.shape, x.dtype, x.layout) for x in got] != [(x.shape, x.dtype, x.layout) for x in want]:
        shown = [[(list(x.shape), x.dtype, x.layout) for x in side] for side in (got, want)]
        raise Mismatch(f"{label} is {shown[0]}, not {shown[1]}")
    for i, (ours, stock) in enumerate(zip(got, want, strict=True) if values else ()):
        tolerance = TOLERANCE.get(ours.dtype.to_real(), 0)
        close = _is_close(_numbers(ours), _numbers(stock), tolerance)
        if len(exact) == len(got) and exact[i].shape == ours.shape:
            close |= _is_close(_numbers(ours), _numbers(exact[i].to(ours.dtype)), tolerance)
            if ours.dtype in (torch.float16, torch.bfloat16):
                # Where cancellation leaves only noise, ours may be no further off than stock's.
                truth = _numbers(exact[i])
                ours_off, stock_off = ((_numbers(x) - truth).abs() for x in (ours, stock))
                close |= (ours_off <= stock_off) & stock_off.isfinite()
        for accepts in () if close.all() else excuses:
            close |= accepts(_numbers(ours), _numbers(stock))
        if not close.all():
            at = int((~close).nonzero()[0])
            raise Mismatch(f"{label} {i} at {at}: {_numbers(ours)[at]}, not {_numbers(stock)[at]}")


def error(results, exact):
    """The root-mean-square error over that of the values, in epsilons; None without a reference."""
    for ours, wide in zip(tensors_in(results), tensors_in(exact), strict=False):
        if (
            ours.shape == wide.shape
            and ours.dtype != wide.dtype
            and ours.dtype.to_real() in TOLERANCE
        ):
            got, want = _numbers(ours), _numbers(wide)
            finite = got.isfinite() & want.isfinite()
            size = want[finite].norm()
            if 0 < size < 1e30:
                return float((got - want)[finite].norm() / size) / torch.finfo(ours.dtype).eps
    return None
