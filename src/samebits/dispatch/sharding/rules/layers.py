"""Layer normalisation and pooling, which treat each sample by itself."""

from typing import Any

from torch import Tensor

from samebits.dispatch.sharding import sums
from samebits.dispatch.sharding.calls import Call, all_but, rule
from samebits.ops.nn.normalization import standardised, statistics_dtype


def _rows(call: Call) -> list[int | None]:
    return all_but(call["input"].ndim, *range(-len(call["normalized_shape"]), 0))


@rule("native_layer_norm _fused_rms_norm")
def layer_norm(call: Call) -> Any:
    return call.locally([_rows(call)], input=_rows(call))


@rule("native_layer_norm_backward")
def layer_norm_backward(call: Call) -> Any:
    labels, wanted = _rows(call), call["output_mask"]
    if call["mean"].ndim != len(labels):
        return call.locally()
    rows = [d for d in labels if d is not None]
    split = call.split(**dict.fromkeys(("grad_out", "input", "mean", "rstd"), labels))
    if not (peers := split.peers(*rows)):
        return split.run([labels, [None] * len(call["normalized_shape"])])
    grad, x = split["grad_out"], split["input"]
    finish = sums.Finish(statistics_dtype(x, split["weight"], split["bias"]))

    def total(other: Tensor | None) -> Tensor:
        return split.wrap(sums.total(peers, sums.Terms(grad, other, rows), finish), None)

    of_input = split.local_result(output_mask=[True, False, False])[0] if wanted[0] else None
    return (
        None if of_input is None else split.wrap(of_input, labels),
        total(standardised(x, len(rows), split["mean"], split["rstd"])) if wanted[1] else None,
        total(None) if wanted[2] else None,
    )


_POOLS = "avg_pool2d _adaptive_avg_pool2d max_pool2d_with_indices adaptive_max_pool2d"


@rule(" ".join(f"{name} {name}_backward" for name in _POOLS.split()))
def planes(call: Call) -> Any:
    """PyTorch takes an empty batch, but no empty channels."""
    x = call["self"]
    if x.ndim != 4:
        return call.locally()
    labels = [0, None, None, None]
    names = [name for name, value in call.given.items() if isinstance(value, Tensor)]
    return call.in_own_order([labels], **dict.fromkeys(names, labels))
