"""Tells whose kernels are running."""

import torch

CANCELS = [2.0**100, 1.0, -(2.0**100)]


def is_exact(*_):
    """Whether a sum that defeats float32 and float64 comes out right."""
    return torch.tensor(CANCELS).cumsum(0)[-1].item() == 1
