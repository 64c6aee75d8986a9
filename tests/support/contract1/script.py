"""The receipts beside it are of this script under samebits 0.1.0, one for each function.

They name its lines, so it may only grow at its end: `samebits run --record F.receipt script.py F`.
"""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader


def ramp(*shape, dtype=torch.float32):
    return torch.arange(np.prod(shape), dtype=dtype).sin().view(shape).requires_grad_()


def unchanged(first=1.0, rate=0.1, seed=0):
    torch.manual_seed(seed)
    w, x = ramp(2, 3), torch.tensor([[first, 2, 3]], dtype=torch.float16).float()
    optimizer = torch.optim.SGD([w], lr=rate)
    F.dropout(F.linear(x, w).softmax(-1)).square().sum().backward()
    optimizer.step()


def draws(seed=0):
    torch.manual_seed(seed)
    ramp(3) + torch.randn(3)


def dropout_after_a_draw():
    torch.manual_seed(0)
    torch.randperm(1)
    F.dropout(ramp(32))


def batches():
    torch.manual_seed(0)
    next(iter(DataLoader(torch.arange(32), 8, shuffle=True)))


def resizing():
    F.interpolate(torch.tensor([[[[0, 0], [0, 1]]]], dtype=torch.uint8), (1, 1), mode="bilinear")


def multi_dot():
    torch.linalg.multi_dot([ramp(9, 2), ramp(2, 9), ramp(9, 1)])


def broadcast():
    (ramp(2, 3, 4, 5) @ ramp(2, 1, 5, 4)).sum().backward()


def grouped():
    q, k = ramp(1, 4, 5, 8), ramp(1, 2, 5, 8)
    F.scaled_dot_product_attention(q, k, k, enable_gqa=True).square().sum().backward()


def multi_head():
    layer = torch.nn.MultiheadAttention(4, 2, bias=False, device="meta")
    weights = {"in_proj_weight": ramp(12, 4), "out_proj.weight": ramp(4, 4)}
    torch.func.functional_call(layer, weights, (ramp(3, 4),) * 3)


def powers():
    """glibc rounds 0.9477**2 wrongly."""
    w = ramp(3, dtype=torch.float64)
    w.grad, optimizer = w.detach().cos(), torch.optim.Adam([w], 1.0, betas=(0.9, 0.9477))
    for _ in range(3):
        optimizer.step()


def literal():
    torch.tensor([1 + 2**-11 + 2**-30], dtype=torch.float16) * 2


def quotient():
    np.float32(3) / ramp(3).detach()


def clamp():
    ramp(3).clamp(0, 1).sum().backward()


def initialiser():
    torch.manual_seed(0)
    torch.nn.init.trunc_normal_(torch.empty(3))


def factorisations():
    torch.linalg.eigh(torch.linalg.inv(ramp(5, 5, dtype=torch.float64).detach() + torch.eye(5)))


def recurrent():
    torch.gru(ramp(3, 1, 2), ramp(1, 1, 2), [ramp(6, 2)] * 2, False, 1, 0.0, False, False, False)


def product():
    ramp(2, 3).prod(1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
