"""Comparisons of nested results."""

import torch

import samebits

_FLOATS = torch.float64, torch.float32, torch.float16, torch.bfloat16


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


def numbers(x):
    x = dense(x)
    return (torch.view_as_real(x.cdouble()) if x.is_complex() else x.double()).flatten()


def error(results, exact):
    """The root-mean-square error over that of the values, in epsilons; None without a reference."""
    for ours, wide in zip(tensors_in(results), tensors_in(exact), strict=False):
        if (
            ours.shape == wide.shape
            and ours.dtype != wide.dtype
            and ours.dtype.to_real() in _FLOATS
        ):
            got, want = numbers(ours), numbers(wide)
            finite = got.isfinite() & want.isfinite()
            size = want[finite].norm()
            if 0 < size < 1e30:
                return float((got - want)[finite].norm() / size) / torch.finfo(ours.dtype).eps
    return None
