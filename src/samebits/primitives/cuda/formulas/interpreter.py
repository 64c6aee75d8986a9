"""Encodes a program for the kernels of csrc/cuda/formulas/interpreter.h."""

import struct

from samebits.primitives import cpu
from samebits.primitives.cuda.formulas.form import Form
from samebits.primitives.cuda.formulas.stages import NO_REGISTER, Staged, Step
from samebits.primitives.cuda.runtime import Module

MODULE = Module('#include "cuda/formulas/interpreter.h"\n')
_WORDS, _REGISTERS, _TENSORS, _TENSOR_BYTES = 288, 64, 20, 80


def _instruction(program: Staged, step: Step) -> bytes:
    opcode = cpu.native.opcodes.index(step.opcode)
    function = cpu.native.function_code(step.function) if step.function else 0
    code = bytes([opcode, function, step.dtype, step.target, *step.sources]).ljust(8, b"\0")
    return code + program.word(step.constant) if step.opcode == "constant" else code


def interpreted(program: Staged) -> Form | None:
    """None if the program does not fit."""
    if program.register_count > _REGISTERS:
        return None
    end = bytes([len(cpu.native.opcodes)]).ljust(8, b"\0")
    stages = segments = b""
    for stage in program.stages:
        action, (a, b, *_) = (
            cpu.native.opcodes.index(stage.action),
            (*stage.sources, *[NO_REGISTER] * 2),
        )
        start = 1 + len(program.stages) + len(segments) // 8
        stages += struct.pack("4B2H", action, stage.target, a, b, stage.operands, start)
        segments += b"".join(_instruction(program, step) for step in stage.steps) + end
    words = struct.pack("4BI", *program.outline) + stages + segments
    if len(words) > 8 * _WORDS:
        return None
    padding = bytes(_TENSOR_BYTES * (_TENSORS - program.tensor_count))
    return Form(MODULE, "interpreter", words.ljust(8 * _WORDS, b"\0"), padding, 1)
