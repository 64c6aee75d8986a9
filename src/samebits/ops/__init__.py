"""What each ATen op means, written once for all devices, one module per family."""

import functools
import importlib
import pkgutil

from samebits.ops.define import declare
from samebits.primitives.cpu import modes


@functools.cache
def declarations() -> dict[tuple[str, declare.Inputs], declare.Declaration]:
    """Every declaration, by the op's name and the inputs that it is for."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        modes.call_in_default(functools.partial(importlib.import_module, module.name))
    return declare.DECLARED
