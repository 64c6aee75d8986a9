"""Writes the form of a program that has its steps and dtypes as constants."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from samebits.primitives.cuda.formulas.form import Form
from samebits.primitives.cuda.formulas.stages import NO_REGISTER, Stage, Staged, Step
from samebits.primitives.cuda.runtime import Module

_SOURCE = """#include "cuda/formulas/{header}.h"
namespace samebits {{
namespace formulas {{
#define EACH _Pragma("unroll") for (int i = 0; i < kCount; ++i)
using Arguments = Parameters<{words}, {tensors}>;
struct Formula {{
  using T = {working};
  static constexpr int kWidth = {width}, kDepth = {depth};
  static constexpr int kTensors = {tensors}, kUnrolled = kTensors, kRegisters = {registers};
  const Arguments& p;
  SB_INLINE Outline outline() const {{ return {{{outline}}}; }}
  SB_INLINE Kind kind(int i) const {{
    return {kinds};
  }}
  template <int kCount>
  SB_INLINE void read(int i, int64_t offset, T* to) const {{
    load<kCount>(p.tensors[i], kind(i), offset, to);
  }}
  template <int kCount>
  SB_INLINE void write(int i, int64_t offset, const T* from) const {{
    store<kCount>(p.tensors[i], kind(i), offset, from);
  }}
  template <int kCount>
  SB_INLINE void run(int segment, T (*r)[kRegisters]) const {{
{segments}
  }}
  template <class Walker>
  SB_INLINE void walk(Walker& walker) const {{
{stages}
  }}
}};
SB_KERNEL_OF(kBlockThreads, {blocks}, formula, Arguments, p) {{ run_{walk}(Formula{{p}}); }}
}}
}}
"""

_MOST_CONSTANTS = 288
_SHORT = 160
"""Up to this cost, a thread takes several elements and has the first tier of functions inline."""

# Constants are parameters, so that formulas which differ only in them share a module.
_module = functools.cache(Module)


def _expression(step: Step, constants: Iterator[int]) -> str:
    sources, dtype = ", ".join(f"r[i][{x}]" for x in step.sources), f"Dtype({step.dtype})"
    match step.opcode:
        case "constant":
            return f"number_in<T>(p.words[{next(constants)}])"
        case "function":
            return f"evaluate_elsewhere<Function::{step.function}>({sources}, {dtype}, p.queue)"
        case "fma":
            return f"fused({sources}, {dtype})"
        case "narrow":
            return f"narrowed({sources}, {dtype})"
        case "fmod":
            return f"T(exact_remainder({sources}))"
    return f"apply<Opcode::{step.opcode}, T>({sources})"


def _segments(stages: list[Stage], is_short: bool) -> Iterator[str]:
    constants = itertools.count()
    for i, stage in enumerate(stages):
        yield f"    if (segment == {i}) {{"
        for step in stage.steps:
            if step.function and is_short:
                x, y = step.sources
                arguments = f"r, {step.target}, {x}, {y}, Dtype({step.dtype}), p.queue"
                yield f"      evaluate<Function::{step.function}, kCount>({arguments});"
            else:
                yield f"      EACH r[i][{step.target}] = {_expression(step, constants)};"
        yield "    }"


def _call(stage: Stage, segment: int) -> str:
    a, b, *_ = *stage.sources, NO_REGISTER, NO_REGISTER
    fields = f"Byte(Opcode::{stage.action}), {stage.target}, {a}, {b}, {stage.operands}, {segment}"
    return f"    walker.run({{{fields}}});"


def compiled(program: Staged, kinds: Sequence[tuple[int, int]], width: int) -> Form | None:
    """For tensors of these dtypes and accesses, in packs of `width`. None if it does not fit."""
    steps = [step for stage in program.stages for step in stage.steps]
    words = [program.word(x.constant) for x in steps if x.opcode == "constant"] or [bytes(8)]
    if len(words) > _MOST_CONSTANTS or program.register_count > NO_REGISTER:
        return None
    is_short = program.cost <= _SHORT
    width, depth = (width, max(4 // width, 1)) if is_short else (1, 1)
    *others, last = [f"Kind{{Dtype({dtype}), Access({access})}}" for dtype, access in kinds]
    source = _SOURCE.format(
        header="rows" if program.has_rows else "pack",
        words=len(words),
        tensors=len(kinds),
        working="double" if program.wide else "float",
        width=width,
        depth=depth,
        registers=program.register_count,
        outline=", ".join(map(str, program.outline)),
        kinds="".join(f"i == {i} ? {kind} : " for i, kind in enumerate(others)) + last,
        segments="\n".join(_segments(program.stages, is_short)),
        stages="\n".join(_call(stage, i) for i, stage in enumerate(program.stages)),
        blocks=4 if is_short and not (program.wide or program.has_rows) else 2,
        walk="rows" if program.has_rows else "elements",
    )
    return Form(_module(source), "formula", b"".join(words), b"", width * depth)
