"""Gives a backward pass the kernels that its forward pass had."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import choices, stock
from samebits.dispatch.overrides.ordering import roots
from samebits.dispatch.patches import table
from samebits.dispatch.patches.autograd import run_in_order
from samebits.dispatch.patches.table import Patch, patch
from samebits.dispatch.switch import graphs, state
from samebits.errors import UnsupportedOpError

# Looking at this many nodes takes about as long as one look at all of Python's objects.
_PATIENCE = 10_000
_seen_in_vain = 0


def _run_backward(run: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    global _seen_in_vain
    if not stock.is_dormant():
        _seen_in_vain = 0
        if not stock.open_blocks:
            return run_in_order(run, outputs, *args, **kwargs)
    elif not choices.wants_stock():
        if not (mode := _mode_of_graph(outputs)):
            return run(outputs, *args, **kwargs)
        with state.held(mode):
            return _run_backward(run, outputs, *args, **kwargs)
    with choices.shared_with_autograd():
        return run_in_order(run, outputs, *args, **kwargs)


_row = table.add(
    Patch(
        "torch.autograd:_engine_run_backward",
        "A pass runs its nodes in one order, and with samebits on if it was on for any of them.",
        _run_backward,
        graphs.are_remembered,
    )
)


def _mode_of_graph(outputs: Any) -> str | None:
    global _seen_in_vain
    with torch._C.DisableTorchFunction():
        nodes = [*roots(outputs), *(y.node for y in outputs if not isinstance(y, Tensor))]
    modes: set[str] = set()

    def found(_: Any, mode: str) -> bool:
        modes.add(mode)
        return mode == "warn"

    seen = graphs.search(nodes, found)
    _seen_in_vain = 0 if modes else _seen_in_vain + seen
    if _seen_in_vain > _PATIENCE:
        _stop_looking()
    return max(modes, default=None)  # "warn" if any part was allowed PyTorch's kernels


def _stop_looking() -> None:
    """The program has gone on with stock. What is left of our graphs can speak for itself."""
    global _seen_in_vain

    def guard(node: Any, _: str) -> None:
        node.register_prehook(functools.partial(_refuse_if_off, node.name()))

    with state.lock:
        if stock.is_dormant():
            graphs.search(graphs.living(), guard)
            graphs.forget()
            _row.restore()
            _seen_in_vain = 0


def _refuse_if_off(name: str, _: Any) -> None:
    if stock.is_dormant() and not choices.wants_stock():
        raise UnsupportedOpError(
            f"The backward pass has reached {name}, which was computed with samebits on, long "
            "after samebits was switched off. Run the pass inside samebits.enabled(), or inside "
            "samebits.stock() for PyTorch's own gradients."
        )


_RECOMPUTES = "A recomputation has to repeat the forward pass's values and random numbers."


def _as_now(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, on the kernels that are chosen now, whenever it is called."""
    mode = None if choices.wants_stock() else state.mode()

    def recompute(*args: Any, **kwargs: Any) -> Any:
        if stock.is_active() == bool(mode):
            return function(*args, **kwargs)
        with state.held(mode) if mode else choices.Block(use_stock=True):
            return function(*args, **kwargs)

    return recompute


@patch("torch.utils.checkpoint:CheckpointFunction.forward", reason=_RECOMPUTES)
def _reentrant(forward: Any, ctx: Any, function: Any, /, *args: Any) -> Any:
    return forward(ctx, _as_now(function), *args)


@patch("torch.utils.checkpoint:_CheckpointFrame.__init__", reason=_RECOMPUTES)
def _not_reentrant(init: Any, frame: Any, recompute: Any, /, *args: Any, **kwargs: Any) -> None:
    init(frame, _as_now(recompute), *args, **kwargs)
