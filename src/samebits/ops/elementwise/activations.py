"""Activation functions and their gradients."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, exact, formula, require
from samebits.ops.define.pointwise import Coefficient, pointwise, real_function
from samebits.primitives.dtypes import is_integral
from samebits.primitives.expression import (
    Value,
    clamp,
    copysign,
    erfc,
    exp,
    expm1,
    fma,
    function,
    log,
    log1p,
    maximum,
    minimum,
    narrow,
    sigmoid,
    tanh,
    where,
)

# Piecewise linear


@exact("relu")
@pointwise
def relu(x: Value) -> Value:
    """maximum(x, 0), so -0 gives +0."""
    return maximum(x, 0)


@pointwise
def _threshold(x: Value, threshold: Coefficient, value: Coefficient) -> Value:
    return where(x <= threshold, value, x)


@exact("threshold")
def threshold(
    x: Tensor, threshold: float, value: float, *, out: Tensor | None = None
) -> Tensor | Defer:
    """The value where x <= threshold, and else x."""
    return Defer() if is_integral(x.dtype) else _threshold(x, threshold, value, out=out)


@exact("threshold_backward")
@pointwise
def threshold_backward(grad: Value, x: Value, threshold: Coefficient) -> Value:
    """0 where x <= threshold, and else grad."""
    return where(x <= threshold, 0, grad)


@pointwise
def _hardtanh(x: Value, low: Coefficient, high: Coefficient) -> Value:
    return clamp(x, low, high)


@exact("hardtanh")
def hardtanh(
    x: Tensor, low: float = -1, high: float = 1, *, out: Tensor | None = None
) -> Tensor | Defer:
    """clamp(x, min_val, max_val); integers truncate the bounds."""
    return Defer() if is_integral(x.dtype) else _hardtanh(x, low, high, out=out)


@exact("hardtanh_backward")
@pointwise
def hardtanh_backward(grad: Value, x: Value, low: Coefficient, high: Coefficient) -> Value:
    """0 where x <= min_val or x >= max_val, and else grad."""
    return where((x <= low) | (x >= high), 0, grad)


@formula("leaky_relu")
@pointwise
def leaky_relu(x: Value, slope: Coefficient = 0.01) -> Value:
    """x where x > 0, and else x * slope."""
    return where(x > 0, x, x * slope)


@pointwise
def _leaky_gradient(grad: Value, x: Value, slope: Coefficient) -> Value:
    return where(x > 0, grad, grad * slope)


@formula("leaky_relu_backward")
def leaky_relu_backward(grad: Tensor, x: Tensor, slope: float, is_result: bool) -> Any:
    """grad where x > 0, and else grad * slope."""
    require(not (is_result and slope < 0), "an in-place leaky_relu needs a slope of at least 0")
    return _leaky_gradient(grad, x, slope)


@exact("_prelu_kernel")
@pointwise
def prelu(x: Value, weight: Value) -> Value:
    """x where x > 0, and else x * weight."""
    return where(x > 0, x, x * weight)


@exact("_prelu_kernel_backward")
@pointwise
def prelu_backward(grad: Value, x: Value, weight: Value) -> tuple[Value, Value]:
    """(grad, 0) where x > 0, and else (grad * weight, grad * x)."""
    return where(x > 0, grad, grad * weight), where(x > 0, 0, grad * x)


@exact("hardshrink")
@pointwise
def hardshrink(x: Value, lambd: Coefficient = 0.5) -> Value:
    """0 where |x| <= lambda, and else x."""
    return where(abs(x) <= lambd, 0, x)


@pointwise
def _shrink(x: Value, lambd: Coefficient) -> Value:
    return where(abs(x) <= lambd, 0, x - copysign(lambd, x))


@formula("softshrink")
def softshrink(x: Tensor, lambd: float = 0.5, *, out: Tensor | None = None) -> Tensor:
    """0 where |x| <= lambda, and else x moved towards 0 by lambda."""
    if not x.is_floating_point():
        raise NotImplementedError
    require(0 <= lambd <= torch.finfo(x.dtype).max, "lambda must be finite and at least 0")
    return _shrink(x, lambd, out=out)


@exact("hardshrink_backward", "softshrink_backward")
@pointwise
def shrink_backward(grad: Value, x: Value, lambd: Coefficient) -> Value:
    """0 where |x| <= lambda, and else grad."""
    return where(abs(x) <= lambd, 0, grad)


@formula("hardsigmoid")
@pointwise
def hardsigmoid(x: Value) -> Value:
    """clamp(x + 3, 0, 6) / 6."""
    return clamp(x + 3, 0, 6) / 6


@formula("hardsigmoid_backward")
@pointwise
def hardsigmoid_backward(grad: Value, x: Value) -> Value:
    """grad / 6 where |x| < 3, and else 0."""
    return where(abs(x) < 3, grad / 6, 0)


@formula("hardswish")
@pointwise
def hardswish(x: Value) -> Value:
    """x * (x + 3) / 6; -0 up to -3, and x from 3 on."""
    return where(x >= 3, x, where(x <= -3, -0.0, x * (x + 3) / 6))


@formula("hardswish_backward")
@pointwise
def hardswish_backward(grad: Value, x: Value) -> Value:
    """grad * ((x + 1.5) / 3); 0 up to -3, and grad from 3 on."""
    return where(x >= 3, grad, where(x <= -3, 0, grad * ((x + 1.5) / 3)))


# Smooth


@formula("sigmoid_backward")
@pointwise
def sigmoid_backward(grad: Value, y: Value) -> Value:
    """grad * fma(-y, y, y)."""
    return grad * fma(-y, y, y)


@formula("tanh_backward")
@pointwise
def tanh_backward(grad: Value, y: Value) -> Value:
    """grad * fma(-y, y, 1)."""
    return grad * fma(-y, y, 1)


@exact("gelu")
@pointwise
def gelu(x: Value, *, approximate: str = "none") -> Value:
    """x Phi(x), or with "tanh", x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))."""
    require(approximate in ("none", "tanh"), "approximate must be either none or tanh")
    return function("gelu" if approximate == "none" else "gelu_tanh", x)


@formula("gelu_backward")
@pointwise
def gelu_backward(grad: Value, x: Value, *, approximate: str = "none") -> Value:
    """grad * fma(x, phi(x), erfc(-x / sqrt(2)) / 2). With "tanh", gelu is x sigmoid(u), and this is
    grad * fma(x u', t (1 - t), t or 1 - t), where t = sigmoid(-|u|)."""
    require(approximate in ("none", "tanh"), "approximate must be either none or tanh")
    x = clamp(x, -40, 40)  # the slope is 0 or 1 from here, and x^2 must not overflow
    square = x * x
    if approximate == "none":
        density = exp(-0.5 * square) * (1 / math.sqrt(2 * math.pi))
        return grad * fma(x, density, 0.5 * erfc(x * -math.sqrt(0.5)))
    linear = math.sqrt(8 / math.pi)
    cubic = 0.044715 * linear
    tail = sigmoid(-abs(x) * fma(cubic, square, linear))
    slope = x * fma(3 * cubic, square, linear)
    return grad * fma(slope, fma(-tail, tail, tail), where(x < 0, tail, 1 - tail))


@pointwise
def _elu(x: Value, alpha: Coefficient, scale: Coefficient, input_scale: Coefficient) -> Value:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


@formula("elu")
def elu(
    x: Tensor,
    alpha: float = 1,
    scale: float = 1,
    input_scale: float = 1,
    *,
    out: Tensor | None = None,
) -> Any:
    """x * scale where x > 0, and else expm1(x * input_scale) * (alpha * scale)."""
    return _elu(x, alpha, scale, input_scale, out=out)


formula.composed("celu", "elu(x, alpha, 1, 1 / alpha).")


@pointwise
def _elu_gradient(
    grad: Value,
    x: Value,
    alpha: Coefficient,
    scale: Coefficient,
    input_scale: Coefficient,
    is_result: bool,
) -> Value:
    height = alpha * scale
    below = x + height if is_result else height * exp(x * input_scale)
    return narrow(grad * where(x > 0, scale, input_scale * below)) + 0  # see activation_routes.py


@formula("elu_backward")
def elu_backward(
    grad: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Any:
    """grad * scale where x > 0, and else
    grad * (input_scale * (alpha * scale * exp(x * input_scale))). A zero is +0."""
    require(not (is_result and alpha < 0), "an in-place elu needs an alpha of at least 0")
    return _elu_gradient(grad, x, alpha, scale, input_scale, is_result)


@formula("softplus")
@pointwise
def softplus(x: Value, beta: Coefficient = 1, threshold: Coefficient = 20) -> Value:
    """(max(z, 0) + log1p(exp(-|z|))) / beta for z = beta * x, or x where z > threshold."""
    z = beta * x
    return where(z > threshold, x, (maximum(z, 0) + log1p(exp(-abs(z)))) / beta)


@formula("softplus_backward")
@pointwise
def softplus_backward(grad: Value, x: Value, beta: Coefficient, threshold: Coefficient) -> Value:
    """grad * sigmoid(z) for z = beta * x, or grad where z > threshold."""
    z = beta * x
    return where(z > threshold, grad, grad * sigmoid(z))


@pointwise
def _log_sigmoid(x: Value) -> tuple[Value, Value]:
    decay = exp(-abs(x))
    return minimum(x, 0) - log1p(decay), decay


@formula("log_sigmoid_forward")
def log_sigmoid(x: Tensor) -> Any:
    """min(x, 0) - log1p(exp(-|x|))."""
    return _log_sigmoid(x.contiguous())  # callers may view PyTorch's result, which is contiguous


@pointwise
def _log_sigmoid_gradient(grad: Value, x: Value) -> Value:
    return grad * sigmoid(-x)


@formula("log_sigmoid_backward")
def log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Tensor) -> Any:
    """grad * sigmoid(-x)."""
    return _log_sigmoid_gradient(grad, x)


# Under create_graph, PyTorch differentiates silu, mish and logit with separate ops. Their
# gradients here take the very same steps, so that both routes give the same bits.
# activation_routes.py does the rest for 16-bit inputs.


@exact("silu")
@pointwise
def silu(x: Value) -> Value:
    """x sigmoid(x)."""
    return function("silu", x)


@formula("silu_backward")
@pointwise
def silu_backward(grad: Value, x: Value) -> Value:
    """grad * s * (1 + x * (1 - s)), where s = sigmoid(x)."""
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


@formula("mish")
@pointwise
def mish(x: Value) -> Value:
    """x * n / (n + 2), with n = exp(x) * (exp(x) + 2); above 0, fma(-x, 2 / (n + 2), x), and above
    20, x.
    """
    e = exp(minimum(x, 20))
    n = fma(e, e, e + e)
    return where(x > 20, x, where(x > 0, fma(-x, 2 / (n + 2), x), x * (n / (n + 2))))


@formula("mish_backward")
@pointwise
def mish_backward(grad: Value, x: Value) -> Value:
    """grad * (t + x * sigmoid(x) * (1 - t * t)), where t = tanh(log1p(exp(x)))."""
    gate = tanh(log1p(exp(x)))
    # These are the steps that PyTorch takes under create_graph, so none can be fused.
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


@formula("logit")
@real_function
def logit(x: Value, eps: float | None = None) -> Value:
    """log(x / (1 - x)) below 1/4, and else log1p((2x - 1) / (1 - x)), x kept in [eps, 1 - eps]."""
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, minimum(x, 1 - eps))
    return where(x < 0.25, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x)))


@formula("logit_backward")
@pointwise
def logit_backward(grad: Value, x: Value, eps: float | None = None) -> Value:
    """grad / (x * (1 - x)); 0 outside [eps, 1 - eps], or without eps, NaN outside [0, 1]."""
    low, outside = (0.0, math.nan) if eps is None else (eps, 0.0)
    return where((x >= low) & (x <= 1 - low), grad / (x * (1 - x)), outside)


# Gated


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    require(x.ndim and x.shape[dim] % 2 == 0, "glu halves a dimension, whose size must be even")
    size = x.shape[dim] // 2
    return x.narrow(dim, 0, size), x.narrow(dim, size, size)


def _gate_and_slope(b: Value) -> tuple[Value, Value]:
    """sigmoid(b) and its derivative, without the cancellation in 1 - sigmoid(b)."""
    tail = sigmoid(-abs(b))
    return where(b < 0, tail, 1 - tail), fma(-tail, tail, tail)


@pointwise
def _gated(a: Value, b: Value) -> Value:
    return a * sigmoid(b)


@formula("glu")
def glu(x: Tensor, dim: int = -1) -> Any:
    """a * sigmoid(b), for the halves a and b."""
    return _gated(*_halves(x, dim))


@pointwise
def _gated_gradient(grad: Value, a: Value, b: Value) -> tuple[Value, Value]:
    gate, slope = _gate_and_slope(b)
    return grad * gate, grad * (a * slope)


@formula("glu_backward")
def glu_backward(grad: Tensor, x: Tensor, dim: int) -> Any:
    """grad * s and grad * (a * s'), with s = sigmoid(b) and s' taken from sigmoid(-|b|)."""
    parts = _gated_gradient(grad, *_halves(x, dim))
    return torch.cat(parts, dim)


@pointwise
def _gated_tangent(a: Value, b: Value, da: Value, db: Value) -> Value:
    gate, slope = _gate_and_slope(b)
    return fma(da, gate, db * (a * slope))


@formula("glu_jvp")
def glu_jvp(result: Tensor, x: Tensor, dx: Tensor, dim: int) -> Any:
    """fma(da, s, db * (a * s')), with s and s' as in `glu_backward`."""
    return _gated_tangent(*_halves(x, dim), *_halves(dx, dim))


@pointwise
def _gated_gradient_tangent(
    grad: Value, dgrad: Value, a: Value, b: Value, da: Value, db: Value
) -> tuple[Value, Value]:
    gate, slope = _gate_and_slope(b)
    bend = grad * a * db * (1 - 2 * gate)
    return fma(dgrad, gate, grad * db * slope), slope * fma(dgrad, a, fma(grad, da, bend))


@formula("glu_backward_jvp")
def glu_backward_jvp(
    grad_x: Tensor, grad: Tensor, x: Tensor, dgrad: Tensor, dx: Tensor, dim: int
) -> Any:
    """The derivative of `glu_backward`, by the product rule with s'' = s' (1 - 2 s)."""
    parts = _gated_gradient_tangent(grad, dgrad, *_halves(x, dim), *_halves(dx, dim))
    return torch.cat(parts, dim)
