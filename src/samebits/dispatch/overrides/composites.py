"""Refuses composites that nobody has reviewed.

A composite is taken apart above the key where our kernels sit. Nothing makes its C++ code call
other ops, though: an extension's plain `m.def("op", function)` registers one too.
"""

import re
from typing import Any

from samebits.dispatch.core import catalogue, foreign, refusal, schemas, stock
from samebits.dispatch.core.kernels import Kernel
from samebits.dispatch.core.stock import is_active

_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|h|hpp|hip|mm):\d+|RegisterOperators|unboxed")
_REASON = "a composite that may compute by itself"


def is_compiled(name: str) -> bool:
    """Whether the composite in force is native code. One in Python has to call ops to compute."""
    lines = schemas.registrations(name)
    return any(x.startswith(f"{schemas.COMPOSITE}[alias]") and _COMPILED.search(x) for x in lines)


def is_unreviewed(name: str) -> bool:
    """For an op that is not among the reviewed ones."""
    entry = catalogue.aten().get(name)
    if (entry and "autograd" in entry.declarations) or not schemas.is_composite(name):
        return False
    return name.startswith("aten::") or is_compiled(name)


def guard(name: str) -> Kernel:
    """A kernel to take the composite's place."""
    own = stock.displaced(name, "CPU")

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_active() or foreign.is_allowed(name):
            return own(keys, args, kwargs)
        values = (*args, *kwargs.values())
        if refusal.touches_floats(values):
            return refusal.refuse_or_run(name, own, (keys, args, kwargs), _REASON)
        result = own(keys, args, kwargs)
        if refusal.touches_floats((result,)):
            refusal.refuse(name, (*values, result), _REASON)
        return result

    return kernel
