"""Launches csrc/cuda/matmul/residues.h, for large products on a device that is slow in float64.

The device itself chooses the count of moduli, or leaves the product to the kernels that follow.
"""

import struct
from typing import NamedTuple

import torch

from samebits.primitives.cuda import runtime
from samebits.primitives.cuda.interface import Properties
from samebits.primitives.cuda.sums.plan import MOST_BLOCKS, THREADS, TILE, WARP, Matrices, Plan

MODULE = runtime.Module('#include "cuda/matmul/residues.h"\n')

# As in that file.
_FRAGMENT_LINES, _FRAGMENT_TERMS, _SAMPLES = 16, 32, 64
_CHOICE_BYTES, _LINE_BYTES = 4096, 64
_LONGEST = (1 << 17) - _FRAGMENT_TERMS  # so that sums of bytes fit 32 bits

_MOST_MODULI = {torch.float32: 13, torch.float64: 20, torch.bfloat16: 9, torch.float16: 10}
"""By the dtype of the results: two more than values of one scale need."""

_SLOW_FLOAT64 = 16
_FEWEST_LINES, _SHORTEST, _FEWEST_TERMS = 64, 256, 1 << 27
_MEMORY = 128 << 20  # for planes, unless a quarter of the tensors' size is more
_WORTH_A_TILE = 512  # outputs settled one by one take about as long as their tile in float64


class Steering(NamedTuple):
    """Takes a product of any size, on any device."""

    moduli: int = 0  # if not zero: this many, however few outputs they decide
    memory: int = _MEMORY


class Panels(NamedTuple):
    whole: Matrices
    each: Matrices  # in whole tiles and fragments
    most_moduli: int
    is_forced: bool
    most_undecided: int  # in a tile


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _even_part(size: int, longest: int, unit: int) -> int:
    """The size of the fewest equal parts, in whole units."""
    units = _ceil(size, unit)
    return _ceil(units, _ceil(units, max(longest // unit, 1))) * unit


def suits(device: Properties) -> bool:
    return device.float32_per_float64 >= _SLOW_FLOAT64 and device.capability >= (7, 5)


def panels(plan: Plan, device: Properties, steering: Steering | None) -> Panels | None:
    """None where residues would not pay."""
    whole = plan.matrices
    if whole is None or whole.length > _LONGEST or not (steering or suits(device)):
        return None
    forced, memory = steering or (0, max(_MEMORY, sum(plan.spans) // 4))
    moduli, length = (
        forced or _MOST_MODULI[plan.result[2]],
        _even_part(whole.length, _LONGEST, _FRAGMENT_TERMS),
    )
    lines = memory // (moduli * length)
    rows = _even_part(whole.rows, max(lines // 2, lines - whole.columns), TILE[0])
    columns = _even_part(whole.columns, lines - rows, TILE[1])
    is_whole = rows >= whole.rows and columns >= whole.columns
    batches = _even_part(whole.batches, lines // (rows + columns) if is_whole else 1, 1)
    each = Matrices(batches, rows, columns, length)
    if steering:
        most_undecided = TILE[0] * TILE[1] if forced else _WORTH_A_TILE
        return Panels(whole, each, moduli, bool(forced), most_undecided)
    # Unlike the float64 kernel, this one does not share a tile's terms among idle processors.
    busy = min(batches * rows * columns / (TILE[0] * TILE[1] * device.processors), 1)
    terms = whole.batches * whole.rows * whole.columns * whole.length
    if min(whole.rows, whole.columns) < _FEWEST_LINES or whole.length < _SHORTEST:
        return None
    if terms < _FEWEST_TERMS or busy < 1 / 4 or rows + columns > lines:
        return None
    return Panels(whole, each, moduli, False, round(_WORTH_A_TILE * busy))


class Attempt:
    """The memory and the launches of one product."""

    def __init__(self, panels: Panels, device: torch.device) -> None:
        self._panels, self._device = panels, device
        whole, each = panels.whole, panels.each
        lines = whole.batches * (whole.rows + whole.columns) * _LINE_BYTES
        per_line = panels.most_moduli * each.batches * each.length
        sizes = _CHOICE_BYTES, lines, per_line * each.rows, per_line * each.columns
        # PyTorch's allocator hands this memory out again only to later work on the same stream.
        self._memory = runtime.empty((sum(sizes),), torch.uint8, device)
        self._addresses = [self._memory.data_ptr() + sum(sizes[:i]) for i in range(len(sizes))]
        self.is_left = self._addresses[0]
        """The address of the flag that tells later kernels to compute the product after all."""

    def launch(self, contraction: bytes) -> None:
        whole, each, *choices = self._panels

        def run(kernel: str, blocks: int, role: int = 0, first: tuple[int, ...] = (0,) * 3) -> None:
            words = *self._addresses, *choices, role, *first, *each[:3]
            parameters = contraction + struct.pack(f"{len(words)}Q", *words)
            MODULE.launch(kernel, self._device, min(blocks, MOST_BLOCKS), THREADS, parameters)

        def pack(role: int, first: tuple[int, ...]) -> None:
            fragments = each.batches * each[1 + role] // _FRAGMENT_LINES * each.length
            run("pack_residues", fragments // _FRAGMENT_TERMS * WARP // THREADS, role, first)

        groups = whole.batches * sum(_ceil(x, _FRAGMENT_LINES) for x in whole[1:3])
        run("measure_all_lines", groups)
        run("sample_outputs", _SAMPLES)
        run("choose_moduli", 1)
        run("scale_all_lines", groups)
        tiles = each.batches * each.rows // TILE[0] * each.columns // TILE[1]
        for batch in range(0, whole.batches, each.batches):
            for row in range(0, whole.rows, each.rows):
                pack(0, (batch, row, 0))
                for column in range(0, whole.columns, each.columns):
                    if row == 0 or each.columns < whole.columns:
                        pack(1, (batch, row, column))
                    run("multiply_residues", tiles, 0, (batch, row, column))
