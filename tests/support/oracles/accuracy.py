"""Compares a formula and its gradients with PyTorch's own, in float64."""

import torch

import samebits
from support.oracles.oracle import F64, data


def value_and_gradients(function, *inputs, create_graph=False):
    """The result, then the gradient of each float input for a fixed, exactly representable seed."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    y = function(*inputs)
    upstream = data(99, *y.shape, dtype=torch.bfloat16).to(y.dtype)
    leaves = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(y, leaves, upstream, create_graph=create_graph)
    return [x.detach() for x in (y, *gradients)]


def assert_near_float64(function, *inputs, epsilons=4):
    """No element is off by more than so many epsilons of the largest one that is wanted."""
    got = value_and_gradients(function, *inputs)
    with samebits.stock():
        wide = [x.to(F64) if x.is_floating_point() else x for x in inputs]
        dtype = inputs[0].dtype
        assert got[0].dtype is dtype
        for ours, want in zip(got, value_and_gradients(function, *wide), strict=True):
            # A float64 reference errs as much as what it judges.
            unit = torch.finfo(dtype).eps * (8 if dtype is F64 else 1)
            limit = epsilons * unit * float(want.abs().max())
            torch.testing.assert_close(ours.to(F64), want, rtol=0, atol=limit)
