"""The cases of single ops, one module for each family."""

import functools
import importlib
import pkgutil

from samebits.evidence.golden.case import OP_CASES, OpCase


@functools.cache
def op_cases() -> dict[str, OpCase]:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return dict(sorted(OP_CASES.items()))
