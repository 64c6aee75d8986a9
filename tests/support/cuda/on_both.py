"""Runs a program on the CPU and on another device, and compares the bits."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from support.oracles.oracle import assert_same_bits


def moved(value, device):
    def move(x):
        return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, move, value)


def assert_same_on_both(program, *inputs, device="cuda"):
    """The program's tensors must be on the inputs' device, which is also the default one."""
    results = []
    for each in ("cpu", device):
        arguments = moved(inputs, each)
        torch.manual_seed(0)
        with torch.device(each):
            results.append(tree_leaves(program(*arguments)))
    assert results[0]
    for want, got in zip(*results, strict=True):
        assert got.device.type == torch.device(device).type
        assert_same_bits(got.cpu().to_dense(), want.to_dense())


def with_gradients(function):
    """Gives the result, and the gradient of its squares for each input that requires one."""

    def program(*inputs):
        result = function(*inputs)
        variables = [x for x in tree_leaves(inputs) if getattr(x, "requires_grad", False)]
        return result, torch.autograd.grad(result, variables, result.detach())

    return program
