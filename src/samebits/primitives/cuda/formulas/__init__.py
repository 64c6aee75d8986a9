"""Formulas on CUDA: interpreted for small tensors, and compiled for large ones."""

from samebits.primitives.cuda.formulas.launch import run_program
from samebits.primitives.cuda.formulas.self_test import trials

__all__ = ["run_program", "trials"]
