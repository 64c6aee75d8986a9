import pytest
import torch
from torch import linalg

import samebits
from support.oracles.oracle import F64, assert_same_bits, data

FUNCTIONS = {
    "solve": lambda a: linalg.solve(a, a.flip(-1) + 1),
    "solve for vectors": lambda a: linalg.solve(a, torch.ones(a.shape[-1], dtype=a.dtype)),
    "solve on the right": lambda a: linalg.solve(a[0], a + 1, left=False),
    "det": linalg.det,
    "slogdet": lambda a: torch.mul(*linalg.slogdet(a)),
}


def gradient(function, a, create_graph=False):
    a = a.detach().requires_grad_()
    y = function(a)
    return torch.autograd.grad(y, a, torch.ones_like(y), create_graph=create_graph)[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradient_ignores_layout_and_grad_mode(name, on):
    function, a = FUNCTIONS[name], data(1, 2, 5, 5)
    want = gradient(function, a)
    assert_same_bits(gradient(function, a.mT.contiguous().mT), want)
    assert_same_bits(gradient(function, a, create_graph=True), want)


@pytest.mark.parametrize("dtype", [F64, torch.complex128])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_stock(name, dtype):
    function, a = FUNCTIONS[name], data(2, 2, 3, 3, 2, dtype=F64)
    a = torch.view_as_complex(a) if dtype.is_complex else a[..., 0].contiguous()

    def derivatives():
        x = a.clone().requires_grad_()
        first = torch.autograd.grad(function(x).real.sum(), x, create_graph=True)[0]
        second = torch.autograd.grad(first, x, a)[0]
        forward = torch.func.jvp(function, (a,), (a.flip(0),))[1]
        return first, second, forward, torch.func.grad(lambda x: function(x).real.sum())(a)

    with samebits.enabled():
        got = derivatives()
    torch.testing.assert_close(got, derivatives(), rtol=1e-9, atol=1e-9)


def test_gradient_of_a_singular_determinant_holds_the_cofactors():
    a = torch.tensor([[[1.0, 2], [2, 4]], [[1, 2], [3, 4]]])
    with samebits.enabled():
        got = gradient(linalg.det, a)
    torch.testing.assert_close(got, torch.tensor([[[4.0, -2], [-2, 1]], [[4, -3], [-2, 1]]]))
