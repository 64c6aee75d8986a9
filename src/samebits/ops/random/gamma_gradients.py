"""How a gamma or beta draw x moves with its parameter a, at a fixed quantile.

With f the density, dx/da = -(d/da of the distribution function) / f(x). As d log f / da has mean 0,
that is its integral against f(t) / f(x) over the tail above x, or minus that over the tail below.
Both are taken here over the nearer tail, in a variable in which f is log-concave: log t for gamma,
and logit t for beta. One fixed quadrature rule then serves all parameters, with no iteration.
"""

import functools

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.random.keys import require_float
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import (
    Value,
    exp,
    function,
    log,
    log1p,
    maximum,
    row_sum,
    sqrt,
    where,
)

_SPACING = 3 / 16
_STEPS = range(-16, 22)
# As x = alpha + z sqrt(alpha) + O(1), the slope is sqrt(x / alpha) + O(1 / alpha). From this alpha
# on, that is closer than the quadrature, in which log x and digamma(alpha) cancel.
_NEARLY_NORMAL = 2**36


@Formula
def _node_and_weight(t: Value) -> tuple[Value, Value]:
    node = exp(t - exp(-t))
    return node, _SPACING * node * (1 + exp(-t))


@functools.cache
def _rule() -> list[list[float]]:
    """The trapezoidal rule in t for s = exp(t - exp(-t)), which covers s from 1e-10 to 50.

    It suits an integrand over s > 0 that falls as exp(-s), or faster.
    """
    steps = torch.tensor([i * _SPACING for i in _STEPS], dtype=torch.float64, device="cpu")
    return [x.tolist() for x in _node_and_weight(steps)]


def _integrate(integral: Formula, *parameters: Tensor) -> Tensor:
    nodes, weights = torch.tensor(_rule(), dtype=torch.float64, device=parameters[0].device)
    result: Tensor = integral(nodes, weights, *(x.unsqueeze(-1) for x in parameters), dim=-1)
    return result.squeeze(-1)


def _digamma(x: Value) -> Value:
    return function("digamma", x)


def _expm1(x: Value) -> Value:
    """A series at y = x / 256, doubled 8 times: far cheaper than the correctly rounded function.

    The series errs by y^6 / 7! of its sum, which is below 1e-10 for the |x| < 20 that have weight.
    """
    y = maximum(x, -64) * (1 / 256)
    m = y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    for _ in range(8):
        m = m * (m + 2)
    return m


def _step(upward: Value, slope: Value, curvature: Value) -> Value:
    """The signed distance over which log f falls by about 1."""
    return where(upward, 1, -1) / (abs(slope) + sqrt(curvature))


@wide_formula
def _gamma_tail(alpha: Value, x: Value) -> tuple[Value, Value, Value]:
    # Below x, a small alpha would make f fall too slowly for the rule, so alpha + 1 stands in.
    upward = x >= alpha + 1
    a = alpha + ~upward
    return a, log(x) - _digamma(a), _step(upward, x - a, x)


@Formula
def _gamma_integral(
    node: Value, weight: Value, x: Value, a: Value, score: Value, step: Value
) -> Value:
    s = step * node
    return row_sum(weight * (score + s), 1 + _expm1(a * s - x * _expm1(s)))


@wide_formula
def _gamma_slope(integral: Value, alpha: Value, x: Value, score: Value, step: Value) -> Value:
    # P(alpha, x) = P(alpha + 1, x) + x f(x) / alpha leads back from alpha + 1.
    slope = x * step * integral
    slope = where(step > 0, slope, x / alpha * (slope - score))
    return where(x == 0, 0, where(alpha > _NEARLY_NORMAL, sqrt(x / alpha), slope))


@formula("_standard_gamma_grad")
def standard_gamma_grad(alpha: Tensor, x: Tensor) -> Tensor:
    """dx / d alpha at a fixed quantile, by a 38-point quadrature of the tail in float64."""
    require_float(alpha)
    require(x.dtype is alpha.dtype, "expected a parameter and a sample of one dtype")
    x = x.expand(alpha.shape)
    a, score, step = _gamma_tail(alpha, x, dtype=torch.float64)
    integral = _integrate(_gamma_integral, x, a, score, step)
    return _gamma_slope(integral, alpha, x, score, step, dtype=alpha.dtype)


@wide_formula
def _beta_tail(x: Value, alpha: Value, total: Value) -> tuple[Value, ...]:
    # Rounding may have dropped the second parameter. The slope has a limit as that goes to 0.
    total = where(total > alpha, total, alpha * (1 + 1 / 2**27))
    # The parameter that rules the chosen tail is raised by 1, as for gamma.
    upward = x * (total + 2) >= alpha + 1
    a = alpha + ~upward
    step = _step(upward, (total + 1) * x - a, (total + 1) * x * (1 - x))
    return total, a, log(x) - _digamma(a) + _digamma(total + 1), step


@Formula
def _beta_integral(
    node: Value, weight: Value, x: Value, total: Value, a: Value, score: Value, step: Value
) -> Value:
    # With logit t = logit x + s and r = t / x: f(t) / f(x) = r^a ((1 - t) / (1 - x))^b. The
    # smaller of x and 1 - x leads, so that nothing cancels.
    s, mirrored = step * node, x > 0.5
    growth = log1p(where(mirrored, 1 - x, x) * _expm1(where(mirrored, -s, s)))
    log_ratio = where(mirrored, a - (total + 1), a) * s - (total + 1) * growth
    return row_sum(weight * (score + where(mirrored, 0, s) - growth), 1 + _expm1(log_ratio))


@wide_formula
def _beta_slope(
    integral: Value, x: Value, alpha: Value, total: Value, score: Value, step: Value
) -> Value:
    # I(a, b) = I(a + 1, b) + x (1 - x) f(x) / a = I(a, b + 1) - x (1 - x) f(x) / b lead back.
    own_score, tail = score - 1 / total, total * step * integral
    slope = where(
        step > 0, ((1 - x) * tail + own_score) / (total - alpha), (x * tail - own_score) / alpha
    )
    return where((x == 0) | (alpha == 0), 0, x * slope)


@formula("_dirichlet_grad")
def dirichlet_grad(x: Tensor, alpha: Tensor, total: Tensor) -> Tensor:
    """(dx / d alpha) / (1 - x) for x from Beta(alpha, total - alpha) at a fixed quantile, by a
    38-point quadrature of the tail in float64.
    """
    require_float(x)
    require(x.dtype is alpha.dtype is total.dtype, "expected tensors of one dtype")
    alpha, total = alpha.expand(x.shape), total.expand(x.shape)
    total, a, score, step = _beta_tail(x, alpha, total, dtype=torch.float64)
    integral = _integrate(_beta_integral, x, total, a, score, step)
    return _beta_slope(integral, x, alpha, total, score, step, dtype=x.dtype)
