"""What torch.cuda computes without PyTorch's dispatcher, and so is refused."""

from typing import Any

from samebits.dispatch.core import refusal
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import patch

_REPLAYS = "A replay would repeat the captured random numbers, or run PyTorch's own kernels."


@patch("torch.cuda:CUDAGraph.capture_begin", "torch.cuda:CUDAGraph.replay", reason=_REPLAYS)
@patch(
    "torch.accelerator:Graph.capture_begin",
    "torch.accelerator:Graph.replay",
    reason=_REPLAYS,
    since=(2, 12),
)
def _refused_graph(method: Any, *args: Any, **kwargs: Any) -> Any:
    if is_active():
        reason = "a replay would repeat the captured random keys, or run PyTorch's own kernels"
        refusal.refuse("torch.cuda.CUDAGraph", (), reason)
    return method(*args, **kwargs)


@patch(
    *(f"torch.cuda.nccl:{name}" for name in ("all_reduce", "reduce", "reduce_scatter")),
    reason="NCCL adds in its own order.",
)
def _refused_reduction(reduce: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    if is_active() and refusal.touches_floats((inputs,)):
        reason = "NCCL adds in its own order, while the reductions of torch.distributed are exact"
        refusal.refuse(f"torch.cuda.nccl.{reduce.__name__}", (inputs,), reason)
    return reduce(inputs, *args, **kwargs)
