"""The CPU kernels: one extension module for each instruction set, of which one is in use."""

import enum
import functools
import importlib
import os
import warnings
from collections.abc import Callable
from typing import Any

import torch

from samebits.primitives.cpu import libraries, mpfr, openmp

INSTRUCTION_SETS = ("baseline", "avx2", "avx512", "neon")

MATRIX_UNITS = {"amx": "amx", "amx-model": "model"}
"""Kernels that add products of bytes to the fastest instruction set. The model runs anywhere,
slowly, and takes products of every size, so that tests reach it."""

Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]


class Declined(enum.Enum):
    """Why `run_program` has not run. Without `dtypes` it works out no promotion."""

    ELSEWHERE = enum.auto()  # a tensor is not on the CPU
    MIXED = enum.auto()  # the tensors do not share one float dtype, masks aside
    INTEGERS = enum.auto()  # no operand is a float


native: Any = None
"""The extension module in use. `select` replaces it, so read it as `cpu.native` on each call."""

instruction_set = ""
kernels = ""
"""The instruction set again, or else one of `MATRIX_UNITS`."""


def _empty(sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, strides, dtype=dtype, device="cpu")


@functools.cache
def load(name: str) -> Any:
    module = importlib.import_module(f"{__name__}._{name}")
    module.set_last_resort(mpfr.evaluate)
    module.set_declined(Declined)
    module.use_stable_abi(libraries.stable_function)
    openmp.connect(module)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=module.note_fork)
    return module


def runnable() -> list[str]:
    """The instruction sets that this processor has, from the slowest to the fastest."""
    return load("baseline").runnable_instruction_sets()


@functools.cache
def _has_amx() -> bool:
    return bool(load("baseline").request_amx())


@functools.cache
def _amx_is_right() -> bool:
    is_right = bool(load(runnable()[-1]).passes_self_test("amx"))
    if not is_right:
        warnings.warn(
            "This processor's AMX tiles failed samebits' self-test, so matrix products stay in "
            "float64, with the same bits but more slowly.",
            RuntimeWarning,
            stacklevel=2,
        )
    return is_right


def available() -> list[str]:
    """The kernels that this machine can use, from the slowest to the fastest."""
    return runnable() + ["amx"] * (_has_amx() and _amx_is_right())


def requested() -> str:
    """The kernels that SAMEBITS_KERNELS names, or else the fastest."""
    name = os.environ.get("SAMEBITS_KERNELS")
    if not name or (name == "amx" and _has_amx()):
        return available()[-1]
    if name not in (*runnable(), "amx-model"):
        is_known = name in (*INSTRUCTION_SETS, *MATRIX_UNITS)
        problem = "is not supported by this machine" if is_known else "is unknown"
        choices = ", ".join([*available(), "amx-model"])
        raise RuntimeError(
            f"SAMEBITS_KERNELS={name!r} {problem}. Unset it, or use one of: {choices}."
        )
    return name


def instruction_set_of(name: str) -> str:
    return runnable()[-1] if name in MATRIX_UNITS else name


def select(allocator: Allocator = _empty) -> None:
    """Put the requested kernels in use; they get their results' memory from `allocator`."""
    global native, instruction_set, kernels
    name = requested()
    module = load(instruction_set_of(name))
    module.set_allocator(allocator)
    module.use_matrix_unit(MATRIX_UNITS.get(name, ""), name == "amx-model")
    native, instruction_set, kernels = module, instruction_set_of(name), name
