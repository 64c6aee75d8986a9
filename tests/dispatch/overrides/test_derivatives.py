"""The derivatives that samebits declares are 2.13's, and behave as PyTorch's own nodes do."""

import gc
import io
import math
import weakref

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import grad, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import samebits
from samebits.dispatch.core import catalogue
from samebits.ops.define.partials import DERIVATIVES

pytestmark = pytest.mark.usefixtures("on")
aten = torch.ops.aten


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def smooth(*shape, seed=0):
    """Distinct numbers in (0.1, 0.9)."""
    count = math.prod(shape)
    values = [0.1 + 0.8 * ((i + 1 + seed * count) * 0.6180339887 % 1) for i in range(count)]
    return torch.tensor(values, dtype=torch.float64).view(shape)


def lower(a):
    return a.tril() + torch.eye(2, dtype=a.dtype)


CALLS = {
    "clamp": lambda a, b: a.clamp(0.3, 0.6) * b,
    "clamp.Tensor": lambda a, b: a.clamp(b[0] - 0.1, b) + a.clamp(min=b) * a.clamp(max=b),
    "clamp_min": lambda a, b: a.clamp_min(0.4) * b,
    "clamp_max": lambda a, b: a.clone().clamp_max_(0.4) * b,
    "clamp_min.Tensor": lambda a, b: (a * b).clamp_min_(b[0] - 0.3),
    "clamp_max.Tensor": torch.clamp_max,
    "maximum": lambda a, b: a.maximum(b[0]) * a,
    "minimum": torch.minimum,
    "fmax": torch.fmax,
    "fmin": torch.fmin,
    "atan2": lambda a, b: a.atan2(b) + (a * b).atan2_(b),
    "log10": lambda a, b: a.log10() * b.clone().log10_(),
    "special_log_ndtr": lambda a, b: torch.special.log_ndtr(a * b),
    "special_ndtri": lambda a, b: torch.special.ndtri(a * b),
    "special_i1": lambda a, b: torch.special.i1(a * b),
    "special_i1e": lambda a, b: torch.special.i1e(a - b),
    "nextafter": lambda a, b: a.nextafter(b) * b,
    "narrow_copy": lambda a, b: (a * b).narrow_copy(1, -1, 1),
    "mean": lambda a, b: (a * b).mean(),
    "mean.dim": lambda a, b: (a * b).mean(-1) + a.mean((0, 1), keepdim=True),
    "trace": lambda a, b: torch.cat([a * b, b]).trace(),
    "aminmax": lambda a, b: (a * b).aminmax(dim=0).max + torch.mul(*a.aminmax()),
    "binary_cross_entropy_with_logits": lambda a, b: aten.binary_cross_entropy_with_logits(
        a, b, smooth(2), smooth(2, seed=3)
    ),
    "cholesky_solve": lambda a, b: a.cholesky_solve(lower(b)),
    "triangular_solve": lambda a, b: aten.triangular_solve(a, lower(b), False)[0],
    "_linalg_solve_ex": lambda a, b: torch.linalg.solve(a, b) + torch.linalg.solve(a, b[0]),
    "_linalg_det": lambda a, b: a.det() * b,
    "_linalg_slogdet": lambda a, b: a.slogdet()[1] * b,
}


def test_every_declared_derivative_is_in_force_and_tested():
    assert {f"aten::{name}" for name in CALLS} == set(DERIVATIVES) <= set(catalogue.aten())


@pytest.mark.parametrize("name", CALLS)
def test_derivatives_match_differences(name):
    inputs = smooth(2, 2).requires_grad_(), smooth(2, 2, seed=1).requires_grad_()
    assert gradcheck(CALLS[name], inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(CALLS[name], inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("name", CALLS)
def test_transforms_nest(name):
    def f(x):
        return CALLS[name](*x).square().sum()

    x = torch.stack([smooth(2, 2), smooth(2, 2, seed=1)])
    leaf = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(f(leaf), leaf, create_graph=True)
    (curvature,) = torch.autograd.grad(slope, leaf, x)
    if name != "binary_cross_entropy_with_logits":  # torch.func takes it by a route of its own
        assert torch.equal(grad(f)(x), slope)
    assert torch.equal(vmap(grad(f))(torch.stack([x / 2, x]))[1], grad(f)(x))

    def along(y):
        return jvp(f, (y,), (x,))[1]

    torch.testing.assert_close(grad(along)(x), curvature)
    torch.testing.assert_close(jvp(grad(f), (x,), (x,))[1], curvature)
    torch.testing.assert_close(jvp(along, (x,), (x,))[1], (curvature * x).sum())


@pytest.mark.parametrize("training", [False, True])
def test_forward_mode_through_the_gradients_of_norms(training):
    def f(x, gain):
        running = torch.zeros_like(gain), torch.ones_like(gain)
        y = torch.batch_norm(x, gain, gain, *running, training, 0.1, 1e-5, False)
        return torch.layer_norm(y * x, [2], gain[:2], gain[1:]).pow(3).sum()

    inputs = smooth(2, 3, 2), smooth(3)
    want = torch.autograd.functional.hvp(f, inputs, inputs)[1]
    torch.testing.assert_close(jvp(grad(f, (0, 1)), inputs, inputs)[1], want)


AT_BOUNDS = [
    lambda x: x.clamp(0, 1),
    lambda x: x.clip(0, 1),
    lambda x: x.clone().clamp_(0, 1),
    lambda x: x.clamp_min(0).clamp_max(1),
    lambda x: x.clamp(min=0).clamp_(max=1),
    lambda x: x.clamp(torch.zeros(()), torch.ones(5)),
    lambda x: x.clamp_min(torch.zeros(5)).clamp_max_(torch.ones(5)),
    lambda x: torch._foreach_clamp_max(torch._foreach_clamp_min([x], 0), [1])[0],
]


@pytest.mark.parametrize("clamp", AT_BOUNDS)
def test_a_bound_passes_the_whole_gradient(clamp):
    x, slopes = tensor(-1, 0, 0.5, 1, 2), [0, 1, 1, 1, 0]
    assert torch.autograd.grad(clamp(x).sum(), x)[0].tolist() == slopes
    with forward_ad.dual_level():
        y = clamp(forward_ad.make_dual(x.detach(), torch.ones_like(x)))
        assert forward_ad.unpack_dual(y).tangent.tolist() == slopes
    if clamp is not AT_BOUNDS[-1]:  # PyTorch has no rule to batch it
        assert jacrev(clamp)(x).diag().tolist() == jacfwd(clamp)(x).diag().tolist() == slopes


@pytest.mark.parametrize(
    ("op", "for_x", "for_y"),
    [
        (torch.maximum, [0, 0.5, 1, 1, 1], [1, 0.5, 0, 1, 1]),
        (torch.minimum, [1, 0.5, 0, 1, 1], [0, 0.5, 1, 1, 1]),
        (torch.fmax, [0, 1, 1, 0, 1], [1, 0, 0, 1, 0]),
        (torch.fmin, [1, 1, 0, 0, 1], [0, 0, 1, 1, 0]),
    ],
)
def test_ties_and_nans(op, for_x, for_y):
    x, y = tensor(0, 1, 2, math.nan, 1), tensor(1, 1, 1, 1, math.nan)
    found = torch.autograd.grad(op(x, y), (x, y), torch.ones_like(x))
    assert [g.tolist() for g in found] == [for_x, for_y]


def test_the_origin_a_tall_matrix_and_a_singular_one():
    y, x = tensor(0), tensor(0)
    assert [g.item() for g in torch.autograd.grad(y.atan2(x), (y, x))] == [0, 0]
    assert torch.equal(grad(torch.trace)(torch.ones(5, 2)), torch.eye(5, 2))
    singular = torch.tensor([[[1.0, 2], [2, 4]], [[1, 0], [0, 2]]])
    cofactors = torch.tensor([[[4.0, -2], [-2, 1]], [[2, 0], [0, 1]]])
    torch.testing.assert_close(vmap(grad(torch.det))(singular), cofactors)
    torch.testing.assert_close(vmap(jacfwd(torch.det))(singular), cofactors)


def test_a_view_is_clamped_in_place():
    x = tensor(-1, 0, 2, 3)
    y = x * 2
    y[1:3].clamp_(0, 1)
    assert y.tolist() == [-2, 0, 1, 6]
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 2, 0, 2]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:1]])
def test_a_leaf_is_refused_before_it_changes(view):
    x = tensor(5, 6)
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        view(x).clamp_(0, 1)
    assert x.tolist() == [5, 6]


def test_only_what_a_formula_reads_has_to_stay_unchanged():
    x = tensor(1, 2)
    y = x * 1
    mean, clamped = y.mean(), x.clamp(max=1).mul_(3)
    y.add_(1)
    assert torch.autograd.grad(mean + clamped.sum(), x)[0].tolist() == [3.5, 0.5]
    square = y * y
    with torch.no_grad():
        y.clamp_(0, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.sum().backward()


def test_a_constant_may_not_require_a_gradient():
    with pytest.raises(RuntimeError, match="not differentiable with respect to argument 'weight'"):
        aten.binary_cross_entropy_with_logits(tensor(1), tensor(1), tensor(1))


def test_a_result_is_freed_without_the_collector():
    gc.disable()
    try:
        with forward_ad.dual_level():
            y = torch.special.ndtri(forward_ad.make_dual(tensor(0.3), tensor(1)))
        alive = weakref.ref(y)
        del y
        assert alive() is None
    finally:
        gc.enable()


def test_a_subclass_sees_one_call():
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return super().__torch_function__(function, types, args, kwargs)

    x = tensor(1, 2).clone().as_subclass(Logged)
    assert type(x.clamp_(0, 1).mean()) is Logged
    assert calls == ["clamp_", "mean"]


def test_stock_keeps_its_own_node():
    with samebits.stock():
        assert tensor(1).clamp(0, 1).grad_fn.name() == "ClampBackward1"


class Bounded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return (x * self.gain).clamp_(0, 1).maximum(x).mean(0).log10()


def test_captured_graphs_name_the_ops():
    model, x, other = Bounded(), smooth(2, 3).float(), smooth(2, 3, seed=1).float()
    traced, graph = torch.jit.trace(model, x), make_fx(model)(x)
    exported = torch.export.export(model, (x,))
    for text in str(traced.graph), graph.code, exported.graph_module.code:
        assert all(op in text for op in ("clamp_", "maximum", "mean", "log10"))
        assert "samebits" not in text.replace(samebits.__path__[0], "") and "Python" not in text
    torch.jit.save(traced, io.BytesIO())
    for captured in traced, graph, exported.module():
        assert torch.equal(captured(other), model(other))
