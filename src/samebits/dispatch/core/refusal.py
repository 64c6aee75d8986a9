"""What happens to a call that no declaration covers."""

import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core.stock import Call, StockKernel
from samebits.errors import UnsupportedOpError
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import is_integral
from samebits.primitives.nests import leaves

warn_only = False
dry_run = False
"""Warn mode whatever the program asks for, with the observers told in place of the user."""
warned: set[str] = set()
observers: list[Callable[[str], None]] = []
"""Each is told the op's name whenever warn mode lets a stock kernel run."""

_VENDOR_OPS = re.compile(
    r"(_?quantized|mkl|mkldnn|mkldnn_prepacked|onednn|sparse)::"
    r"|aten::(_?(to_)?(mkldnn|sparse_semi_structured)|cudnn|miopen|quantized|_cslt|_nnpack"
    r"|_convert_weight_to|_dyn_quant|_weight_int|_mixed_dtypes)"
)


def is_of_vendor_library(name: str) -> bool:
    """Such as oneDNN or FBGEMM, which even for integers saturate, compute in floats, or pack them
    in an order that suits the processor.
    """
    return bool(_VENDOR_OPS.match(name))


def touches_floats(values: Iterable[Any]) -> bool:
    for x in values:
        if isinstance(x, Tensor):
            if not (x.is_meta or (is_integral(x.dtype) and not (x.is_quantized or x.is_mkldnn))):
                return True
        elif isinstance(x, (list, tuple)):
            if touches_floats(x):
                return True
        elif isinstance(x, (float, complex)):
            return True
    return False


def _describe(values: Iterable[Any]) -> str:
    dtypes: dict[str, None] = {}  # sets that keep their order
    devices: dict[str, None] = {}
    for x in leaves(values):
        if isinstance(x, Tensor):
            layout = "" if x.layout == torch.strided else f"{x.layout} "
            dtypes[f"{'nested ' * x.is_nested}{layout}{x.dtype}".replace("torch.", "")] = None
            devices[x.device.type] = None
        elif isinstance(x, torch.dtype):
            dtypes[str(x).removeprefix("torch.")] = None
        elif isinstance(x, torch.device):
            devices[x.type] = None
    return f" for {', '.join(dtypes)}" * bool(dtypes) + f" on {', '.join(devices)}" * bool(devices)


def refuse(name: str, values: Iterable[Any], reason: str = "") -> None:
    """Raises, or in warn mode warns once for each op and returns."""
    detail = f" ({reason})" if reason else ""
    problem = f"{name} has no reproducible kernel{_describe(values)}{detail}."
    if not warn_only:
        way_out = 'Run it inside samebits.stock(), or pass on_unsupported="warn".'
        if "::" in name and not name.startswith("aten::"):
            way_out += f' If it is reproducible, say so with samebits.allow("{name}").'
        raise UnsupportedOpError(f"{problem} {way_out}")
    for observer in observers:
        observer(name)
    if name not in warned and not dry_run:
        warned.add(name)
        warnings.warn(f"{problem} PyTorch's own runs, and its bits may vary.", stacklevel=2)


def refuse_or_run(name: str, stock: StockKernel, call: Call, reason: str) -> Any:
    _, args, kwargs = call
    refuse(name, (*args, *kwargs.values()), reason)
    with bypass():
        return stock(*call)
