"""Gradients add in one order, whichever operand a compiler would have computed first."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from samebits.dispatch.core import schemas
from samebits.dispatch.overrides import ordering
from support.oracles.oracle import assert_same_bits, data

pytestmark = pytest.mark.usefixtures("on")

SCALES = 2.0**24, 1.0, -(2.0**24)  # their float32 sum is 0 or 1, by its order


def expression(x, order):
    terms = {i: x * SCALES[i] for i in order}
    return terms[0] + terms[1] + terms[2]


def function(order):
    class Formula(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x.clone()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return grad * expression(*ctx.saved_tensors, order)

        jvp = backward

    return lambda x: Formula.apply(x).sum()


def through_grad(f, x):
    return torch.autograd.grad(f(x), x, create_graph=True)[0]


def through_backward(f, x):
    f(x).backward(create_graph=True)
    gradient, x.grad = x.grad, None
    return gradient


def through_an_edge(f, x):
    f(x).backward(create_graph=True, inputs=[torch.autograd.graph.get_gradient_edge(x)])
    gradient, x.grad = x.grad, None
    return gradient


def through_batches(f, x):
    return torch.autograd.functional.jacobian(f, x, create_graph=True, vectorize=True)


def through_func(f, x):
    return torch.func.grad(f)(x)


def through_forward_mode(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, torch.ones(2)))).tangent


def through_jvp(f, x):
    return torch.func.jvp(f, (x,), (torch.ones(2),))[1]


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize(
    "derivative",
    [
        *(through_grad, through_backward, through_an_edge, through_batches, through_func),
        *(through_forward_mode, through_jvp),
    ],
)
def test_second_derivatives(derivative):
    x = torch.ones(2, requires_grad=True)
    found = [
        torch.autograd.grad(derivative(function(order), x).sum(), x)[0]
        for order in ((0, 1, 2), (1, 0, 2), (2, 1, 0))
    ]
    assert_same_bits(found[1], found[0])
    assert_same_bits(found[2], found[0])


def test_a_gradient_may_be_a_view_whose_base_has_changed():
    x = torch.ones(2, requires_grad=True)
    base = torch.ones(2, 2, requires_grad=True).clone()
    row = base.unbind()[0]
    base.mul_(2)
    (gradient,) = torch.autograd.grad(x + 1, x, row, create_graph=True)
    assert gradient.detach().tolist() == [2, 2]


def test_the_order_of_python_code_stays_autograds():
    x = torch.ones(1, requires_grad=True)
    orders = (0, 1, 2), (2, 1, 0)
    assert [torch.autograd.grad(expression(x, order), x)[0].item() for order in orders] == [1, 0]


def test_a_composite_is_renumbered():
    x = torch.ones(1, requires_grad=True)
    fixed = ordering.fixed("aten::diff", lambda keys, args, kwargs: expression(*args))
    found = [torch.autograd.grad(fixed(None, (x, o), {}), x)[0] for o in ((0, 1, 2), (2, 1, 0))]
    assert_same_bits(*found)


def test_the_listed_composites_exist():
    assert all(map(schemas.is_composite, ordering.COMPOSITES))


@pytest.mark.parametrize("options", [(), (True, True), (False,), (False, True)])
def test_ormqr_adds_in_one_order_on_pytorchs_route_for_subclasses(options):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **kwargs or {})

    def second_derivatives():
        xs = [data(i, *shape).requires_grad_() for i, shape in enumerate([(5, 3), (3,), (5, 5)])]
        first = torch.autograd.grad(torch.ormqr(*xs, *options).sum(), xs, create_graph=True)
        return torch.autograd.grad(sum(g.sum() for g in first), xs)

    plain = second_derivatives()
    with Watching():
        watched = second_derivatives()
    for got, want in zip(watched, plain, strict=True):
        assert_same_bits(got, want)
