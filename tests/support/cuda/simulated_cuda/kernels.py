"""Which ops have a CUDA kernel in PyTorch, what those accept, and a log of the ones that ran."""

import contextlib
import ctypes
import functools
import re
import traceback
from pathlib import Path
from typing import NamedTuple

import torch
import torchgen

from samebits.dispatch import switch
from samebits.dispatch.core import refusal, stock
from support.cuda.simulated_cuda.reviewed import CONVERT_BY_COPYING, ON_SPARSE_VALUES, REVIEWED

_KEYS = ("CUDA", "SparseCUDA", "SparseCsrCUDA")
_FLOATS = re.compile("Float|Double|Half")

# The host needs a value or a size from the device before it can go on.
_WAITS = """_local_scalar_dense equal nonzero masked_select bincount _unique _unique2 unique_dim
    unique_consecutive unique_dim_consecutive histc""".split()  # noqa: SIM905
_INDEXING = ("index", "_index_put_impl")
_NO_INTEGERS = """mm bmm addmm baddbmm addbmm addmv dot vdot max_pool2d_with_indices
    max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d avg_pool2d avg_pool3d
    im2col col2im""".split()  # noqa: SIM905


class Operand(NamedTuple):
    name: str
    dtype: str
    device: str  # or "number", for a Python number in a tensor's place
    ndim: int
    numel: int


class Call(NamedTuple):
    op: str
    operands: list[Operand]
    flags: set[str]
    """The bool arguments that are true and the integers that were given; "sparse"; "alias" if a
    tensor starts where the first does; "channels_last" if one has them so; "strided_src" if `src`
    is not contiguous; and "lazy_src" if it is a conjugate or negative view."""

    @property
    def family(self):
        name = self.op.partition(".")[0]
        return name if name.endswith("__") else name.removesuffix("_")

    @property
    def float_dtypes(self):
        return {x.dtype for x in self.operands if _FLOATS.search(x.dtype) and x.device != "number"}

    @property
    def waits(self):
        devices = {x.device for x in self.operands if x.numel}
        if self.op == "copy_":
            return "cpu" in devices and "non_blocking" not in self.flags
        if self.family in _INDEXING:
            indices = [x for x in self.operands if x.name == "indices"]
            return "cpu" in devices or any(x.dtype in ("Bool", "Byte") for x in indices)
        if self.op == "repeat_interleave.Tensor":
            return "output_size" not in self.flags
        if self.op in ("fill_.Tensor", "masked_fill_.Tensor", "index_fill_.int_Tensor"):
            return self.op != "fill_.Tensor" and self.operands[-1].device != "cpu"
        return self.family in _WAITS


class Log:
    def __init__(self):
        self.calls = []
        self.waits = []
        """For each time that the host would wait for the device, the op and where it was called."""


_logs = []


@contextlib.contextmanager
def logged():
    _logs.append(log := Log())
    try:
        yield log
    finally:
        _logs.remove(log)


def _callers():
    return [frame.f_code for frame, _ in traceback.walk_stack(None)]


def note_wait(op):
    """Leaves out a primitive's self-test and its way through the CPU, which have to wait."""
    if _logs and not any(code.co_name in ("_self_test", "_through_cpu") for code in _callers()):
        code = next(c for c in _callers() if not re.search("simulated_|/dispatch/", c.co_filename))
        for log in _logs:
            log.waits.append(f"{op} in {code.co_name} ({Path(code.co_filename).name})")


@functools.cache
def _entries():
    """The text of each op's entry in the table from which PyTorch generates its registrations."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = re.sub("#.*", "", table.read_text()).split("\n- func: ")[1:]
    return {entry.partition("(")[0]: entry for entry in entries}


def _keys_of(entry):
    listed = ",".join(re.findall(r"^    ([\w, ]+):", entry, re.MULTILINE))
    keys = set(listed.replace(" ", "").split(","))
    if delegate := re.search(r"structured_delegate: (\S+)", entry):
        keys |= _keys_of(_entries()[delegate[1]]) & {"CUDA"}
    return keys | {"CUDA"} if "ufunc_inner_loop" in entry else keys


def registrations():
    entries = _entries().items()
    found = [(op, key) for op, entry in entries for key in _KEYS if key in _keys_of(entry)]
    # These have one kernel, which picks the device's loop by itself.
    return [*found, ("copy_", "CUDA"), ("conj_physical_", "CUDA")]


def _converts(call):
    dtypes = {x.dtype for x in call.operands if x.device != "number"} - {"Bool"}
    if call.family == "copy":
        if {dtype.partition("8_")[0] for dtype in dtypes} == {"Float"} and "Float" in dtypes:
            return False  # between float32 and 8 bits: primitives/float8.py leaves it no choice
        parts = {dtype.removeprefix("Complex") for dtype in dtypes}
        return len(parts) > 1 and "sparse" not in call.flags and call.operands[0].numel > 0
    if call.family == "cat":
        is_error = any(x.name == "out" and not _FLOATS.search(x.dtype) for x in call.operands)
        return len({x.dtype for x in call.operands}) > 1 and not (
            "sparse" in call.flags or is_error
        )
    operands = {x.dtype for x in call.operands if x.name in ("self", "other")} - {"Bool"}
    is_narrow = any(x.ndim and x.dtype in ("Half", "BFloat16") for x in call.operands)
    is_wide = any(x.ndim and x.dtype in ("Float", "Double") for x in call.operands)
    is_exempt = call.family in CONVERT_BY_COPYING or "sparse" in call.flags
    return len(operands) > 1 and is_narrow and not (is_wide or is_exempt)


def _departs(call):
    """The cases in which a reviewed kernel is not the CPU's."""
    if call.family == "copy" and len({x.device for x in call.operands}) > 1:
        return "lazy_src" in call.flags or {"lazy_self", "non_blocking"} <= call.flags
    if call.family == "_index_put_impl" and torch.are_deterministic_algorithms_enabled():
        return call.operands[0].dtype.startswith("Complex")
    if call.family in ("split_with_sizes_copy", "_chunk_cat"):
        return call.op.endswith(".out") and any(x.startswith("strided_") for x in call.flags)
    if call.family in ("roll", "channel_shuffle") or re.search(r"_pad\dd$", call.family):
        return bool({"channels_last", "strided_out"} & call.flags)
    if call.family == "scatter_reduce":
        return bool({"Half", "BFloat16"} & call.float_dtypes)
    if call.family in ("index_select", "_sparse_sum_backward"):
        return "sparse" in call.flags
    return call.family == "equal" and "alias" in call.flags


def _breaks_contract(call):
    if not (call.float_dtypes and switch.mode()) or stock.is_chosen() or refusal.warn_only:
        return False
    is_on_values = "sparse" in call.flags and call.family in ON_SPARSE_VALUES
    if (call.family in REVIEWED or is_on_values) and not (_converts(call) or _departs(call)):
        return False
    return not any(code.co_name == "_str_intern" for code in _callers())  # printing


def _objection(call):
    if _breaks_contract(call):
        return f"PyTorch's CUDA kernel is not known to be the CPU's: {call}"
    tensors = [x for x in call.operands if x.device != "number"]
    if call.family in _NO_INTEGERS and not call.float_dtypes:
        return f"\"{call.family}\" not implemented for '{tensors[0].dtype}' on CUDA"
    if call.family in ("copy", "copy_sparse_to_sparse", "is_set_to", "resize_as_sparse"):
        return None
    if call.family in _INDEXING:
        tensors = [x for x in tensors if x.name != "indices" or x.device != "cpu"]
    if "device_check: NoCheck" in _entries()[call.op]:  # most of these take a scalar from the CPU
        tensors = [x for x in tensors if x.ndim or x.device != "cpu" or x.name == "out"]
    devices = sorted({x.device for x in tensors})
    if len(devices) > 1:
        return f"Expected all tensors to be on the same device, but found {' and '.join(devices)}"
    return None


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
def judge(op, description, error, capacity):
    words = [word.split(",") for word in description.decode().split()]
    call = Call(
        op.decode().removeprefix("aten::"),
        [Operand(*w[:3], int(w[3]), int(w[4])) for w in words if len(w) > 1],
        {w[0] for w in words if len(w) == 1},
    )
    if objection := _objection(call):
        text = objection.encode()[: capacity - 1] + b"\0"
        ctypes.memmove(error, text, len(text))
        return True
    for log in _logs:
        log.calls.append(call)
    if call.waits:
        note_wait(call.op)
    return False
