"""What our kernels must know of the tools that capture a model as a graph.

A graph has to name ATen ops whose values are those of eager mode. Which ops it sees depends on
where the tool sits in the dispatcher:

- Above our kernels: TorchScript's tracer and `torch.export` note an op whole, and then run it only
  for an example of its result. The tracer leaves a few ops unnoted, and waits for those they call.
- Between them: `make_fx` and `run_decompositions` note the ops that a kernel above autograd calls.
  Such a kernel must therefore reach memory only through ops, and keep sizes symbolic.
"""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

_native: Any = torch._C
_TRACER = _native._dispatch_key_parse("Tracer")
_MODES = _native._TorchDispatchModeKey

is_tracing = _native._is_tracing
"""Whether TorchScript's tracer is on. It is off while an op that it has noted runs."""

count_modes = _native._len_torch_dispatch_stack


def tracer_awaits_ops() -> bool:
    """Otherwise it has noted the op by hand, as it does `copy_`, but has stayed on."""
    return not _native._dispatch_tls_is_dispatch_key_excluded(_TRACER)


@contextlib.contextmanager
def tracer_paused() -> Iterator[None]:
    state = _native._get_tracing_state()
    with _native._SetExcludeDispatchKeyGuard(_TRACER, False):  # or its state cannot be set
        try:
            _native._set_tracing_state(None)
            yield
        finally:
            _native._set_tracing_state(state)


@contextlib.contextmanager
def tracer_quiet() -> Iterator[None]:
    """The tracer takes any look at a size, even in a check, for a branch that it cannot follow."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit._trace.TracerWarning)
        yield


def is_for_shapes_only() -> bool:
    """Whether tensors are fake, and nothing notes the ops that a kernel above autograd calls.

    PyTorch's own kernels then serve best, since they fix no symbolic size.
    """
    mode = _native._get_dispatch_mode
    return mode(_MODES.FAKE) is not None and not (mode(_MODES.PROXY) or mode(_MODES.FUNCTIONAL))


def is_building_graph() -> bool:
    """Whether `torch.export` or `make_fx` is at work."""
    return (
        torch.compiler.is_exporting()
        or _native._get_dispatch_mode(_MODES.PROXY) is not None
        or torch._ops._get_dispatch_mode_pre_dispatch(_MODES.PROXY) is not None
    )


def hide_from_dynamo(function: Any) -> None:
    """Dynamo would compile a kernel's frames as the program's, and those of what it calls."""
    frames = _native._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
