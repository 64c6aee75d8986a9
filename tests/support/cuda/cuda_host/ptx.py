"""Compiles a module with the real NVRTC, and looks for instructions that could change a bit."""

import re

from samebits.primitives.cuda import compiler

ARCHITECTURES = (80, 90)

_INSTRUCTION = re.compile(r"^[\s{]*(?:@!?%\w+\s+)?([a-z]\w*(?:\.[\w:]+)+)\s", re.MULTILINE)
_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"}
_INEXACT = {"approx", "ftz", "full", "tf32", "sat", "satfinite"}
_ARITHMETIC = {"add", "sub", "mul", "mad", "fma", "div", "rcp", "sqrt"}


def _is_fault(instruction):
    name, *modifiers = instruction.split(".")
    floats = _FLOATS.intersection(modifiers)
    if not floats:
        return False
    return (
        not _INEXACT.isdisjoint(modifiers)
        or name in ("atom", "red")  # which round in the order of their arrival
        or (name in ("mma", "wmma", "wgmma") and floats != {"f64"})
        # Without a rounding mode, the assembler may fuse a product and a sum.
        or (name in _ARITHMETIC and {"rn", "rm", "rp"}.isdisjoint(modifiers))
    )


def faults(ptx):
    return {x for x in _INSTRUCTION.findall(ptx) if _is_fault(x)}


def check(source, architectures=ARCHITECTURES):
    for architecture in architectures:
        with compiler.compiled(source, f"sm_{architecture}") as fetch:
            assert fetch("CUBIN").startswith(b"\x7fELF")
            found = faults(fetch("PTX").decode())
        assert not found, f"{sorted(found)} for sm_{architecture} in\n{source}"
