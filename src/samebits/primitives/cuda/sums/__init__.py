"""Exact sums on CUDA. The kernels are in csrc/cuda/sums."""

from samebits.primitives.cuda.sums.calls import (
    dot,
    matmul,
    norm,
    running_total,
    scatter_total,
    total,
    variance,
)
from samebits.primitives.cuda.sums.self_test import trials

__all__ = ["dot", "matmul", "norm", "running_total", "scatter_total", "total", "trials", "variance"]
