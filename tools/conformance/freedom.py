"""Where two correct implementations may differ, and what is compared instead."""

import torch

UNINITIALISED = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}

# Their streams are our own. tests/ checks the distributions.
RANDOM = UNINITIALISED | {
    *("bernoulli", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "uniform"),
    *("normal", "normal.in_place", "normal.number_mean", "rand_like", "randint", "randint_like"),
    *("randn", "randn_like", "svd_lowrank", "pca_lowrank"),
    *(
        f"nn.functional.{name}"
        for name in (
            *("dropout", "dropout2d", "dropout3d", "alpha_dropout", "rrelu"),
            *("feature_alpha_dropout.with_train", "fractional_max_pool2d", "fractional_max_pool3d"),
        )
    ),
}


def _svd(results, _):
    u, s, vh = results
    if u.numel() == 0 or vh.numel() == 0:
        return s
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] @ vh[..., :k, :]


def _old_svd(results, inputs):
    if not inputs[2].get("compute_uv", True):
        return results[1]
    return _svd((results[0], results[1], results[2].mH), inputs)


def _eigh(results, _):
    values, vectors = results
    return values, vectors * values[..., None, :] @ vectors.mH


def _eigenvalues(values, _):
    return values.real.sort().values, values.imag.sort().values


def _attention(results, inputs):
    _, args, kwargs = inputs
    drops = kwargs.get("dropout_p") or (len(args) > 9 and args[9])
    return () if drops else results


def _values_only(results, _):
    """Ties: PyTorch promises no index."""
    return results[0].detach() if isinstance(results, tuple) else results.detach()


def _ordered_by(indices, inputs):
    x, args, kwargs = inputs
    return torch.gather(x.detach(), kwargs.get("dim", args[0] if args else -1), indices)


def _top(results, inputs):
    args = inputs[1]
    return results[0].detach().sort(args[1] if len(args) > 1 else -1).values


_CANONICAL = {
    "linalg.svd": _svd,
    "svd": _old_svd,
    "linalg.eigh": _eigh,
    "linalg.eig": lambda results, inputs: _eigenvalues(results[0], inputs),
    "linalg.eigvals": _eigenvalues,
    "nn.functional.scaled_dot_product_attention": _attention,
    "nn.functional.multi_head_attention_forward": _attention,
    "topk": _top,
    "argsort": _ordered_by,
}
_TIED = ("mode", "kthvalue", "median", "nanmedian", "sort", "msort")


def canonical(name, results, inputs):
    """The part of the results that the operator's documentation fixes."""
    if name in _TIED:
        values = inputs[0].detach()
        return (
            results if values.unique().numel() == values.numel() else _values_only(results, inputs)
        )
    return _CANONICAL.get(name, lambda results, _: results)(results, inputs)
