"""Other libraries' ops that are known to be reproducible, or that the user has declared so."""

import threading
from contextlib import AbstractContextManager
from typing import Any

import torch

allowed: set[str] = set()
"""Names of whole ops, and of single overloads with a dot, as in "mylib::myop." for the default."""

_ONLY_CALL_OURS = frozenset(
    ("transformers::grouped_mm_fallback", "transformers::grouped_mm_fallback_backward")
)
"""Their kernels are loops over `torch.mm`, in Python."""


def allow(op: Any) -> str:
    if isinstance(op, torch._library.custom_ops.CustomOpDef):
        op = op._opoverload
    if isinstance(op, torch._ops.OpOverload):
        name = f"{op._schema.name}.{op._schema.overload_name}"
    elif isinstance(op, torch._ops.OpOverloadPacket):
        name = op._qualified_op_name
    elif isinstance(op, str):
        name = op.removesuffix("default") if op.endswith(".default") else op
    else:
        raise TypeError(f"allow() takes an op or its name, not a {type(op).__name__}")
    namespace, _, rest = name.partition("::")
    if not (namespace and rest):
        raise ValueError(f'an op is named like "mylib::myop", not {name!r}')
    if namespace == "aten":
        raise ValueError(
            f"{name.rstrip('.')} is PyTorch's own op, and allow() is for other libraries'. "
            'Run it inside samebits.stock(), or pass on_unsupported="warn".'
        )
    allowed.add(name)
    return name


def is_allowed(name: str) -> bool:
    op, _, overload = name.partition(".")
    return op in _ONLY_CALL_OURS or op in allowed or f"{op}.{overload}" in allowed


class _Thread(threading.local):
    def __init__(self) -> None:
        self.flag: Any = threading.RLock()  # as for `bypass`, Ctrl-C cannot leave it set


_thread = _Thread()


def inside_allowed() -> AbstractContextManager[object]:
    """Around an allowed op. The kernels that it launches are allowed too."""
    return _thread.flag


def is_inside_allowed() -> bool:
    return _thread.flag._is_owned()
