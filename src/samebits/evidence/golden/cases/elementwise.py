"""Arithmetic, functions, activations, casts and fills."""

from typing import Any

import torch
from torch import Tensor

from samebits.evidence.golden.case import DTYPES, REALS, case, names
from samebits.evidence.golden.recipes import (
    DEVICE,
    DTYPE,
    FEW,
    blank,
    integers,
    listed,
    mask,
    uniform,
)
from samebits.evidence.golden.recipes import ELEMENTS as X

aten = torch.ops.aten
_TWICE_ROUNDED = 1 + 2**-8 + 2**-11 + 2**-40  # through float32, it would reach another float16
_BFLOAT16_TRAP = 1 + 2**-8 + 2**-40
_NUMBER = uniform()

for _op in names(
    """abs acos acosh angle asin asinh atan atanh ceil cos cosh deg2rad erf erfc exp exp2 expm1
    floor frac frexp.Tensor log log10 log1p log2 nan_to_num neg rad2deg reciprocal round rsqrt sgn
    sigmoid sign signbit sin sinc sinh special_entr special_erfcx special_log_ndtr
    special_spherical_bessel_j0 sqrt tan tanh trunc i0 special_i0e special_i1 special_i1e
    special_modified_bessel_i0 special_modified_bessel_i1 special_ndtr"""
):
    case(_op, X)
for _op in names(
    """digamma erfinv lgamma special_ndtri special_airy_ai special_bessel_j0 special_bessel_j1
    special_bessel_y0 special_bessel_y1 special_modified_bessel_k0 special_modified_bessel_k1
    special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1"""
):
    case(_op, FEW)

for _op in names(
    """add.Tensor sub.Tensor rsub.Tensor mul.Tensor div.Tensor fmod.Tensor remainder.Tensor
    floor_divide atan2 hypot copysign.Tensor maximum minimum fmax fmin clamp_min.Tensor
    clamp_max.Tensor heaviside logaddexp logaddexp2 xlogy.Tensor special_xlog1py polar
    pow.Tensor_Tensor ldexp.Tensor nextafter"""
):
    case(_op, X, X)
for _op in names(
    """add.Scalar sub.Scalar rsub.Scalar mul.Scalar div.Scalar fmod.Scalar remainder.Scalar
    floor_divide.Scalar copysign.Scalar clamp_min clamp_max xlogy.Scalar_Other
    special_xlog1py.other_scalar pow.Tensor_Scalar"""
):
    case(_op, X, 0.7)
for _op in names(
    """remainder.Scalar_Tensor xlogy.Scalar_Self special_xlog1py.self_scalar pow.Scalar"""
):
    case(_op, 1.7, X)

for _op in "add", "sub", "rsub":
    case(f"{_op}.Tensor/alpha", X, X, alpha=-1.7)
for _mode in None, "trunc", "floor":
    case(f"div.Tensor_mode/{_mode}", X, X, rounding_mode=_mode)
    case(f"div.Scalar_mode/{_mode}", X, 0.7, rounding_mode=_mode)
case("div.Tensor/reflected", X, call=lambda x: 11 / x)
case("mul.Tensor/0-dim", X, _NUMBER.of(torch.float64))
case("mul.Tensor/promoted", X, X.of(torch.bfloat16))
case("add.Tensor/broadcast", uniform(67, 41).then(Tensor.t), uniform(41, 1))
case("pow.Tensor_Scalar/common", X, call=lambda x: [x**y for y in (0, 2, 3, 4, -1, -2, 0.5, -0.5)])
case("pow.Tensor_Scalar/whole", X, 7)
case("pow.Tensor_Scalar/long", FEW, 2**60 + 1)
case("pow.Tensor_Tensor/whole", X, integers(505, low=-9, high=40))
case("ldexp.Tensor/whole", X, integers(505, low=-200, high=200))
case("ldexp.Tensor/inference", X, X, call=torch.inference_mode()(torch.ldexp))
case("ldexp.Tensor/gradient", X, X, grad=True)
case("ldexp_", X, integers(505, low=-40, high=40), call=lambda x, n: x.clone().ldexp_(n), grad=True)
case("addcmul", X, X, X, value=0.3)
case("addcdiv", X, X, X, value=-0.3)
case("lerp.Tensor", X, X, X)
case("lerp.Scalar", X, X, call=lambda x, y: [aten.lerp.Scalar(x, y, w) for w in (0.1, 0.9)])
case("clamp", X, -0.0, 1.7)
case("clamp.Tensor", X, X, X)
case("round.decimals", X, call=lambda x: [x.round(decimals=d) for d in (2, -1)])
case("nan_to_num/given", X, _BFLOAT16_TRAP, _TWICE_ROUNDED, -0.1)
case("allclose", X, X, dtypes=REALS)
case("allclose/near", _NUMBER, call=lambda x: [x.allclose(x * 1.01, r) for r in (0.001, 0.1)])

for _op in names("eq ne lt le gt ge"):
    case(f"{_op}.Tensor", X, X)
    case(f"{_op}.Scalar", X, 1 + 2**-30)
for _op in "logical_and", "logical_or", "logical_xor":
    case(_op, X, X)
# A narrow tensor meets a float64 that would reach another value through float32.
for _name, _ulp in ("float16", 2**-10), ("bfloat16", 2**-7):
    _narrow, _trap = listed([1, 1 + _ulp], None), 1 + _ulp / 2 + 2**-40
    case(f"eq.Scalar/{_name}", _narrow, _trap, dtypes=[_name])
    case(f"lt.Tensor/{_name}", _narrow, listed(_trap, torch.float64), dtypes=[_name])
case("equal", uniform(9), call=lambda x: [x.equal(x), x.equal(-x)])
case("isin.Tensor_Tensor", X, FEW)
case("isin.Scalar_Tensor", FEW, call=lambda x: [torch.isin(v, x) for v in (-0.0, 2, 0.1)])

_SHAPES = uniform(96, low=0, high=30)
for _op in "igamma", "igammac":
    case(_op, FEW, FEW)
    case(f"{_op}/inside", _SHAPES, _SHAPES)
    case(f"{_op}/small", uniform(24, low=0, high=1.5), uniform(24, low=0, high=1.5))
case("special_zeta", uniform(24, low=0.5, high=9), uniform(24, low=-1, high=9))
case("special_zeta.self_scalar", 3, uniform(12, low=-9, high=9))
case("special_zeta.other_scalar", FEW, 1.7)
case("polygamma", FEW, call=lambda x: [x.polygamma(n) for n in (0, 1)])
case("polygamma/higher", 2, uniform(12, low=-9, high=9))
case("polygamma_", FEW, 1)
case("mvlgamma", uniform(24, low=1, high=20), 3)
for _op in (
    *("hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l"),
    "legendre_polynomial_p",
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
):
    case(f"special_{_op}", FEW, uniform(48, low=-2, high=40))
    case(f"special_{_op}.x_scalar", 0.3, uniform(9, low=0, high=8))
    case(f"special_{_op}.n_scalar", uniform(9), 5)

for _op in names(
    """relu hardtanh leaky_relu hardshrink softshrink hardsigmoid hardswish gelu elu celu softplus
    silu mish logit"""
):
    case(_op, X)
    case(f"{_op}/gradient", X, grad=True)
for _op in "silu_", "mish_", "logit_", "elu_", "celu_":
    case(_op, X, call=lambda x, op=_op: getattr(aten, op)(x.clone()), grad=True)
case("gelu/tanh", X, approximate="tanh", grad=True)
case("threshold", X, 0.3, -1.7, grad=True)
case("elu/scaled", X, 1.7, 1.05, 0.9, grad=True)
case("softplus/scaled", X, 1.7, 9, grad=True)
case("logit/clamped", X, 1e-3, grad=True)
case("log_sigmoid_forward", X, grad=True)
case("_prelu_kernel", X, X, grad=True)
case("sigmoid_backward", X, X)
case("tanh_backward", X, X)
for _op in "silu", "mish", "logit":
    case(f"{_op}_backward", X, X)
case("elu_backward/result", X, 1.7, 1.05, 0.9, True, X)

_HALVES, _GATED = X.then(lambda x: x[1:].view(2, -1)), X.then(lambda x: x[-252:].view(1, -1))
case("glu", _HALVES, 0, grad=True)
case("glu_jvp", _GATED, _HALVES, _HALVES, 0)
case("glu_backward_jvp", _HALVES, _GATED, _HALVES, _GATED, _HALVES, 0)

case("fake_quantize_per_tensor_affine_cachemask", X, 0.1, 3, -8, 7)
_SCALES, _ZEROS = uniform(5, low=0.05, high=1).of(torch.float32), integers(5, low=1, high=7)
_ZEROS = _ZEROS.then(Tensor.int)
case(
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
    *(X, *(x.then(lambda x: x[:1]) for x in (_SCALES, _ZEROS, _ZEROS)), -8, 7),
)
case(
    "fake_quantize_per_channel_affine_cachemask",
    *(X.then(lambda x: x.view(5, -1)), _SCALES, _ZEROS, 0, -8, 7),
)


def _casts(x: Tensor) -> list[Tensor]:
    targets = *REALS, "complex64", "complex128", "int64", "int32", "int8", "uint8", "bool"
    return [x.to(getattr(torch, name)) for name in targets]


def _filling(name: str, *args: Any, **options: Any) -> None:
    """The value comes after the arguments."""
    packet, _, overload = name.partition(".")

    def fill(*args: Any, **options: Any) -> list[Tensor]:
        op = getattr(getattr(aten, packet), overload or "default")
        values = -0.1, _TWICE_ROUNDED - 2**-8, _BFLOAT16_TRAP
        return [op(*args, value, **options).clone() for value in values]

    case(name, *args, call=fill, **options)


_INDEX, _TARGET = integers(3, high=9), uniform(9)
case("_to_copy", X, call=_casts, dtypes=DTYPES)
case(
    "_to_copy/long", integers(64, high=2**53).then(lambda x: x << 9), call=_casts, dtypes=["int64"]
)
case("copy_", blank(505), X.of(torch.float64))
case("copy", blank(505), X.of(torch.float64))
_filling("scalar_tensor", dtype=DTYPE, device=DEVICE)
_filling("full", (3,), dtype=DTYPE, device=DEVICE)
_filling("full_like", _TARGET)
_filling("new_full", _TARGET, (3,))
_filling("constant_pad_nd", _TARGET, (1, 2))
_filling("scatter.value", _TARGET, 0, _INDEX)
for _end in "", "_":
    _filling(f"fill{_end}.Scalar", _TARGET)
    _filling(f"masked_fill{_end}.Scalar", _TARGET, mask(9))
    _filling(f"index_fill{_end}.int_Scalar", _TARGET, 0, _INDEX)
    case(f"fill{_end}.Tensor", _TARGET, _NUMBER.of(torch.float64))
    case(f"masked_fill{_end}.Tensor", _TARGET, mask(9), _NUMBER.of(torch.float64))
    case(f"index_fill{_end}.int_Tensor", _TARGET, 0, _INDEX, _NUMBER.of(torch.float64))

_SMALLEST = listed([-(2**63), -(2**63), -(2**63), 7, -12]), listed([-1, 2**63 - 1, 24, -1, 18])
for _op in "gcd", "lcm", "floor_divide", "fmod.Tensor", "remainder.Tensor":
    case(f"{_op}/smallest", *_SMALLEST, dtypes=["int64"])
case("pow.Scalar/logarithm", 1.7, uniform(19), grad=True)
