"""Cuts a program into the stages of csrc/cuda/formulas/pack.h.

A thread keeps no more of a row than its values per row. So each row step, and the writing of the
results, computes again whichever values per element it needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from samebits.primitives import cpu
from samebits.primitives.program import STEP

FLOAT32, FLOAT64, BFLOAT16, FLOAT16 = range(4)
NO_REGISTER = 255
_ROW_STEPS = ("row_sum", "row_mean", "row_max")
BINARY = ("pow", "atan2", "hypot")
_HOST_ONLY = ("cbrt", "j0", "j1", "y0", "y1", "k0", "k1", "k0e", "k1e", "airy_ai")


class Step(NamedTuple):
    opcode: str
    sources: tuple[int, ...] = ()
    """Positions in the list of steps, until registers take their place."""
    per_row: bool = False
    function: str = ""
    dtype: int = FLOAT32
    """What a function, an fma or `narrow` rounds to."""
    constant: float = 0.0
    target: int = 0


class Stage(NamedTuple):
    action: str
    target: int
    sources: tuple[int, ...]
    operands: int
    steps: list[Step]


def _cost(stage: Stage) -> int:
    """For each element, in simple steps of the interpreter."""
    steps = sum(16 if step.function else 1 for step in stage.steps)
    return 0 if stage.action == "constant" else steps + stage.operands.bit_count() + 4


class Staged:
    """A program for tensors with these dtype codes, the operands' first. A number has None."""

    def __init__(self, code: bytes, dtypes: Sequence[int | None], wide: bool) -> None:
        self.wide, self._dtypes, self.tensor_count = wide, dtypes, len(dtypes)
        raw = list(STEP.iter_unpack(code))
        self.operand_count = len(dtypes) - sum(fields[7] >= 0 for fields in raw)
        self._steps, results = self._decode(raw)
        per_row = [position for position, step in enumerate(self._steps) if step.per_row]
        self._held = {x: i for i, x in enumerate([*range(self.operand_count), *per_row])}
        self.register_count = len(self._held)
        self.has_rows = bool(per_row)
        self.results_per_row = [self._steps[x].per_row for x in results]
        row_results = sum(per_row << i for i, per_row in enumerate(self.results_per_row))
        self.stages: list[Stage] = []
        for position in per_row:
            self._add_row_step(position)
        last = self._stage("copy", 0, results)
        if row_results != 2 ** len(results) - 1:
            self.stages.append(last._replace(sources=()))
        flags = row_results | self.has_rows << 4 | wide << 5
        registers = sum(x << 8 * i for i, x in enumerate(last.sources))
        self.outline = len(self.stages), self.operand_count, len(results), flags, registers
        self.cost = sum(map(_cost, self.stages))
        self.needs_mpfr = any(map(self._may_need_mpfr, self._steps))

    def word(self, constant: float) -> bytes:
        """A constant in the working precision."""
        return cpu.native.word_of(constant, self.wide).to_bytes(8, "little")

    def _rounding(self, result: int) -> int:
        dtype = self._dtypes[self.operand_count + result] if result >= 0 else None
        if dtype in (FLOAT32, BFLOAT16, FLOAT16):
            return dtype
        return FLOAT64 if self.wide else FLOAT32

    def _decode(self, raw: list[tuple[int, ...]]) -> tuple[list[Step], list[int]]:
        steps = [Step("operand")] * self.operand_count
        writers, results = dict(enumerate(range(self.operand_count))), {}
        for number, per_row, target, *registers, function, result, constant in raw:
            opcode = cpu.native.opcodes[number]
            sources = tuple(writers[x] for x in registers if x >= 0)
            name = cpu.native.functions[function] if opcode == "function" else ""
            if name and name not in BINARY:
                sources = (sources[0], sources[0])
            writers[target] = results[result] = len(steps)
            dtype = self._rounding(0 if opcode == "narrow" else result)
            opcode = "copy" if opcode == "expand" else opcode
            steps.append(Step(opcode, sources, bool(per_row), name, dtype, constant))
        return steps, [results[i] for i in range(self.tensor_count - self.operand_count)]

    def _add_row_step(self, position: int) -> None:
        step, target = self._steps[position], self._held[position]
        if step.opcode in _ROW_STEPS:
            self.stages.append(self._stage(step.opcode, target, step.sources))
            return
        stage = self._stage("constant", 0, step.sources)
        steps = [*stage.steps, step._replace(sources=stage.sources, target=target)]
        if self.stages and self.stages[-1].action == "constant":
            steps = self.stages.pop().steps + steps
        self.stages.append(stage._replace(sources=(), steps=steps))

    def _stage(self, action: str, target: int, wanted: Sequence[int]) -> Stage:
        """Computes the `wanted` steps from operands and values per row, which keep registers."""
        needed = set(wanted)
        for position in reversed(range(len(self._steps))):
            if position in needed and position not in self._held:
                needed.update(self._steps[position].sources)
        order = sorted(needed - self._held.keys())
        last_use = {x: position for position in order for x in self._steps[position].sources}
        registers, free, count, steps = dict(self._held), list[int](), len(self._held), []
        for position in order:
            step = self._steps[position]
            dying = {x for x in step.sources if last_use[x] == position} - {*wanted, *self._held}
            free += sorted(registers[x] for x in dying)
            registers[position] = free.pop() if free else count
            count = max(count, registers[position] + 1)
            sources = tuple(registers[x] for x in step.sources)
            steps.append(step._replace(sources=sources, target=registers[position]))
        self.register_count = max(self.register_count, count)
        operands = sum(1 << x for x in needed if x < self.operand_count)
        return Stage(action, target, tuple(registers[x] for x in wanted), operands, steps)

    def _may_need_mpfr(self, step: Step) -> bool:
        """Whether tier 2 is not known to decide this step for every argument.

        `rsqrt` has an exact test on the device. The radius of `hypot` is below 2^-95, and exact
        ties m, which have at most 25 bits, are recognised. For float legs b <= a, with a scaled to
        [0.7, 1.5), it needs no radius if b < 2^-29. Else a^2 + b^2 - m^2 is at least 2^-58 if
        a >= m; and if a < m and it is small, then b > 2^-13, and it is a multiple of 2^-74.
        The other unary functions have been tried on every float32, and on every 16-bit value, for
        a result of the same dtype.
        """
        if step.function in ("", "rsqrt"):
            return False
        if self.wide or step.function in ("pow", "atan2", *_HOST_ONLY):
            return True
        if step.dtype == FLOAT32 or step.function == "hypot":
            return False
        argument = step.sources[0]
        return argument >= self.operand_count or self._dtypes[argument] != step.dtype
