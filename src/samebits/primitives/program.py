"""Turns a traced formula into the steps and registers of csrc/cpu/formulas/program.h."""

import struct
from collections.abc import Callable
from typing import Any

from samebits.primitives import cpu
from samebits.primitives.expression import Extent, Value, as_value

STEP = struct.Struct("8id")
_CHANGES_EXTENT = {"row_sum", "row_mean", "row_max", "expand"}


def _schedule(results: list[Value], operands: list[Value]) -> list[tuple[Value, list[int]]]:
    """Each distinct step after its sources, which are named by index; operands have the first."""
    steps: list[tuple[Value, list[int]]] = [(operand, []) for operand in operands]
    positions = {id(operand): i for i, operand in enumerate(operands)}
    shared: dict[tuple[Any, ...], int] = {}

    def position(value: Value) -> int:
        if id(value) not in positions:
            sources = [position(source) for source in value.sources]
            key = (value.opcode, repr(value.detail), *sources)
            if key not in shared:
                shared[key] = len(steps)
                steps.append((value, sources))
            positions[id(value)] = shared[key]
        return positions[id(value)]

    # A result is a step of its own, which no other reads: it may round to a narrower dtype.
    last = [(result, [position(source) for source in result.sources]) for result in results]
    return steps + last


def _as_result(value: Value, is_read: bool) -> Value:
    if value.opcode in ("operand", "constant") or is_read:
        return Value("copy", (value,), value.extent)
    return value


def _read_by(results: list[Value]) -> set[int]:
    seen: set[int] = set()
    pending = list(results)
    while pending:
        fresh = [source for source in pending.pop().sources if id(source) not in seen]
        seen.update(map(id, fresh))
        pending += fresh
    return seen


def compile_formula(formula: Callable[..., Any], operand_count: int) -> bytes:
    operands = [Value("operand", (), Extent.ELEMENT) for _ in range(operand_count)]
    traced = formula(*operands)
    results = [as_value(x) for x in (traced if isinstance(traced, tuple) else (traced,))]
    read = _read_by(results)
    steps = _schedule([_as_result(x, id(x) in read) for x in results], operands)
    first_result = len(steps) - len(results)
    last_use = {source: i for i, (_, sources) in enumerate(steps) for source in sources}

    registers, free, code = list(range(operand_count)), list[int](), bytearray()
    for i in range(operand_count, len(steps)):
        value, sources = steps[i]
        dying = [
            registers[source]
            for source in set(sources)
            if last_use[source] == i and steps[source][0].opcode not in ("operand", "constant")
        ]
        overwrites = value.opcode not in _CHANGES_EXTENT
        free += dying if overwrites else []
        reuses = free and value.opcode != "constant"
        registers.append(free.pop() if reuses else max(registers, default=-1) + 1)
        free += [] if overwrites else dying
        code += STEP.pack(
            cpu.native.opcodes.index(value.opcode),
            value.extent is Extent.ROW,
            registers[i],
            *[registers[source] for source in sources],
            *[-1] * (3 - len(sources)),
            cpu.native.function_code(value.detail) if value.opcode == "function" else -1,
            max(i - first_result, -1),
            value.detail if value.opcode == "constant" else 0.0,
        )
    return bytes(code)
