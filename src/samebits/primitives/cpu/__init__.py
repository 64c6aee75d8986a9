"""The CPU kernels: one extension module for each instruction set, of which one is in use."""

import enum
import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import torch

from samebits.primitives.cpu import mpfr, openmp

INSTRUCTION_SETS = ("baseline", "avx2", "avx512", "neon")

Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]


class Declined(enum.Enum):
    """Why `run_program` has not run. Without `dtypes` it works out no promotion."""

    ELSEWHERE = enum.auto()  # a tensor is not on the CPU
    MIXED = enum.auto()  # the tensors do not share one float dtype, masks aside
    INTEGERS = enum.auto()  # no operand is a float


native: Any = None
"""The extension module in use. `select` replaces it, so read it as `cpu.native` on each call."""

instruction_set = ""


def _empty(sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, strides, dtype=dtype, device="cpu")


@functools.cache
def load(name: str) -> Any:
    module = importlib.import_module(f"{__name__}._{name}")
    module.set_last_resort(mpfr.evaluate)
    module.set_declined(Declined)
    openmp.connect(module)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=module.note_fork)
    return module


def runnable() -> list[str]:
    """The instruction sets that this processor has, from the slowest to the fastest."""
    return load("baseline").runnable_instruction_sets()


def requested() -> str:
    """The instruction set that SAMEBITS_KERNELS names, or else the fastest."""
    available = runnable()
    name = os.environ.get("SAMEBITS_KERNELS") or available[-1]
    if name not in available:
        problem = "is not supported by this processor" if name in INSTRUCTION_SETS else "is unknown"
        raise RuntimeError(
            f"SAMEBITS_KERNELS={name!r} {problem}. Unset it, or use one of: {', '.join(available)}."
        )
    return name


def select(allocator: Allocator = _empty) -> None:
    """Put the requested kernels in use; they get their results' memory from `allocator`."""
    global native, instruction_set
    name = requested()
    module = load(name)
    module.set_allocator(allocator)
    native, instruction_set = module, name
