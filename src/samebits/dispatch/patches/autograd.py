"""Makes gradients add in one order, on any device and whichever compiler built PyTorch."""

import contextlib
from typing import Any

import torch

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.overrides import ordering
from samebits.dispatch.overrides.registration import registrations
from samebits.dispatch.patches.capture.compilers import without_compiled_autograd
from samebits.dispatch.patches.table import patch


def run_in_order(run: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    """A backward pass. Contributions to a gradient add in the order in which its nodes run."""
    if not is_active():
        return run(outputs, *args, **kwargs)
    # A device's own thread would race with the others, and would number the nodes that it creates
    # by a counter of its own.
    has_threads = torch.cuda.is_initialized() or registrations.carried
    start = ordering.next_number()
    with (
        torch.autograd.set_multithreading_enabled(False)
        if has_threads
        else contextlib.nullcontext(),
        without_compiled_autograd(),
    ):
        gradients = run(outputs, *args, **kwargs)
    creates_graph, inputs = args[2:4]
    if creates_graph:
        ordering.renumber_gradients(outputs, inputs, gradients, start)
    return gradients


@patch(
    "torch.autograd.forward_ad:enter_dual_level",
    reason="The nodes that forward mode's formulas make from here on are renumbered.",
)
def _enter_dual_level(enter: Any) -> Any:
    ordering.start_dual_level()
    return enter()
