"""Where two correct implementations may differ, and what is compared instead."""

import functools
import math
import re

import mpmath
import torch

UNINITIALISED = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}

# As in stock, their draws follow the order of the input's memory.
FOLLOW_LAYOUT = {
    *("cauchy", "exponential", "geometric", "log_normal", "multinomial", "uniform"),
    *("normal.in_place", "rand_like", "randint_like", "randn_like"),
}

# tests/ops/random compares their values with stock's, or checks their distributions.
RANDOM = (
    UNINITIALISED
    | FOLLOW_LAYOUT
    | {
        *("bernoulli", "normal", "normal.number_mean", "randint", "randn"),
        *("svd_lowrank", "pca_lowrank"),
        *(
            f"nn.functional.{name}"
            for name in (
                *("dropout", "dropout2d", "dropout3d", "alpha_dropout", "rrelu"),
                *(
                    "feature_alpha_dropout.with_train",
                    "fractional_max_pool2d",
                    "fractional_max_pool3d",
                ),
            )
        ),
    }
)

# Stock's own error passes the ceiling of accuracy.py, so that error alone bounds ours.
# PyTorch's derivative of a Householder product inverts each reflector.
ILL_CONDITIONED = {("linalg.householder_product", torch.complex64, "gradient")}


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


# Each excuse gets the inputs, then our numbers and stock's as flat float64 tensors, with real and
# imaginary parts in turn. It tells which of them may differ.


def _at_a_pole(inputs, ours, stock):
    """At 0, -1, -2, ... stock divides by the rounding error of sin(pi x), and stays finite."""
    x = inputs[0].detach().double().flatten()
    return (x <= 0) & (x == x.round()) & ~ours.isfinite()


def _as_mpmath(function, inputs, ours, stock):
    """Stock's float64 Bessel and Airy functions have as few as 6 right digits, so mpmath judges."""
    x = inputs[0].detach()
    values = ours.new_tensor([complex(function(y)).real for y in x.double().flatten().tolist()])
    if x.dtype != torch.float64:
        return ours == values.to(torch.result_type(x, 1.0))
    return torch.isclose(ours, values, rtol=1e-12, atol=1e-14)


def _short_trigamma(order, inputs, ours, stock):
    """Stock's series for the trigamma function ends at 9 digits. tests/ has the rest."""
    is_trigamma = (inputs[1][0] if inputs[1] else 0) == order
    return torch.isclose(ours, stock, rtol=1e-9, atol=0) & is_trigamma


def _single_precision_sixth(inputs, ours, stock):
    """Stock multiplies by 1/6 rounded to float32, whatever the dtype."""
    return torch.isclose(ours * float(torch.tensor(1 / 6)) * 6, stock, rtol=1e-15, atol=0)


def _whole_turns(inputs, ours, stock):
    """Ours is the principal logarithm. Stock's branch depends on the order of its additions."""
    turns = (ours - stock) / (2 * math.pi)
    return (torch.arange(len(ours)) % 2 == 1) & ((turns - turns.round()).abs() < 1e-4)


def _weights_of_a_pair(inputs, ours, stock):
    """The covariance of two observations does not depend on their weights: both sides are noise."""
    x, _, kwargs = inputs
    is_pair = x.shape[-1:] == (2,) and kwargs.get("aweights") is not None and len(ours) == 2
    return (torch.maximum(ours.abs(), stock.abs()) < 1e-2) & is_pair


def _normalised_pair(inputs, ours, stock):
    """Two values normalise to -1 and 1, so the gradient is the noise of 16-bit saved statistics."""
    return (ours.abs() < 1e-2) & (tuple(inputs[1][0]) == (2,))


def _centred_alone(inputs, ours, stock):
    """One value less its mean is zero, and so is its gradient. Stock's is noise."""
    return (ours == 0) & (math.prod(inputs[1][0]) == 1)


def _normalised_alone(inputs, ours, stock):
    """One value normalises to its sign, so its gradient is the rounding of two terms near 1 / x."""
    x, _, kwargs = inputs
    is_alone = x.ndim > 0 and x.shape[kwargs.get("dim", 1)] == 1
    return ((ours * x.detach().flatten()).abs() < 4 * torch.finfo(x.dtype).eps) & is_alone


def _arguments_as_given(function, inputs, ours, stock):
    """For integers stock truncates the arguments, and the contract the values: float64 judges."""
    first, args, kwargs = inputs
    values = function(first, *args, **kwargs | {"dtype": torch.float64})[: len(ours)]
    return (ours == (values - 1e-9).trunc()) | (ours == (values + 1e-9).trunc())


def _fixed_point_weights(inputs, ours, stock):
    """Stock resamples bytes with fixed-point weights on some processors, and not on others."""
    return (ours - stock).abs() <= 1


_ANY = None
_INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
_EXCUSES = [  # operators, dtypes, the result or the gradient, excuse
    (r"(special\.)?polygamma.*", _ANY, "result", _at_a_pole),
    (r"(special\.)?polygamma.*|digamma", _ANY, "gradient", _at_a_pole),
    (r"(special\.)?polygamma.*", [torch.float64], "result", functools.partial(_short_trigamma, 1)),
    (r".*(poly|di)gamma.*", [torch.float64], "gradient", functools.partial(_short_trigamma, 0)),
    *(
        (
            rf"special\.bessel_{kind}{order}",
            _ANY,
            "result",
            functools.partial(_as_mpmath, functools.partial(function, order)),
        )
        for kind, function in (("j", mpmath.besselj), ("y", mpmath.bessely))
        for order in (0, 1)
    ),
    (r"special\.airy_ai", [torch.float64], "result", functools.partial(_as_mpmath, mpmath.airyai)),
    ("arange", _INTEGERS, "result", functools.partial(_arguments_as_given, torch.arange)),
    ("linspace.*", _INTEGERS, "result", functools.partial(_arguments_as_given, torch.linspace)),
    (r"nn\.functional\.hardsigmoid", [torch.float64], "gradient", _single_precision_sixth),
    ("logcumsumexp", [torch.complex64, torch.complex128], "result", _whole_turns),
    ("native_layer_norm", [torch.float16, torch.bfloat16], "gradient", _normalised_pair),
    (r"nn\.functional\.normalize", [torch.bfloat16], "gradient", _normalised_alone),
    (r"(native_|nn\.functional\.)layer_norm", _ANY, "gradient", _centred_alone),
    ("cov", _ANY, "gradient", _weights_of_a_pair),
    (
        r".*(interpolate|upsample).*(bilinear|bicubic).*",
        [torch.uint8],
        "result",
        _fixed_point_weights,
    ),
]


def excuses_for(name, dtype, part, inputs):
    """Where stock is the inaccurate side, or the contract demands another answer."""
    return [
        functools.partial(excuse, inputs)
        for pattern, dtypes, excused, excuse in _EXCUSES
        if excused == part and (dtypes is _ANY or dtype in dtypes) and re.fullmatch(pattern, name)
    ]
