"""Functions and modules of torch.nn that choose their ops by device, batch or installation."""

import copy
import functools
import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import patch, switch_off

_nn: Any = torch._C._nn

switch_off(
    "torch.backends.mha:set_fastpath_enabled",
    "get_fastpath_enabled",
    reason="In evaluation, attention layers would call fused kernels.",
)


@patch(
    "torch.backends.opt_einsum:m.is_available",
    reason="einsum would order its products by whether, and which, opt_einsum is installed.",
)
@patch(
    "torch.nn.attention.bias:can_use_flash_attention",
    "torch.nn.attention.bias:can_use_efficient_attention",
    reason="`causal_lower_right` would call a fused attention kernel by its own name.",
)
def _never(is_possible: Any, *args: Any) -> bool:
    return not is_active() and is_possible(*args)


_CHUNKED = "torch.nn.modules.linear_cross_entropy:_linear_cross_entropy_batch_chunked"
_CHUNKS_VARY = "The chunks, and the precision within them, depend on batch and device."


def _whole(x: Tensor, matrix: Tensor, target: Tensor, bias: Any, weight: Any, **rest: Any) -> Any:
    return F.cross_entropy(F.linear(x, matrix, bias), target, weight, **rest)


@patch(_CHUNKED, reason=_CHUNKS_VARY, since=(2, 13))
def _reduced(chunked: Any, *args: Any) -> Any:
    if not is_active():
        return chunked(*args)
    return (_whole(*args[:5], reduction=args[5], ignore_index=args[6], label_smoothing=args[7]),)


@patch(f"{_CHUNKED}_no_reduction", reason=_CHUNKS_VARY, since=(2, 13))
def _unreduced(chunked: Any, *args: Any) -> Any:
    if not is_active():
        return chunked(*args)
    return _whole(*args[:5], reduction="none", ignore_index=args[5])


@patch(
    "torch.nn:DataParallel.forward",
    reason="With several GPUs it would round a gradient for each part of the batch, and its "
    "threads would race for random numbers.",
)
def _on_one_gpu(forward: Any, parallel: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(parallel.device_ids) < 2 or not is_active():
        return forward(parallel, *args, **kwargs)
    warnings.warn(
        "With samebits on, nn.DataParallel computes the whole batch on its first GPU, since "
        "splitting it would change the bits. To use several GPUs, see samebits.distributed.",
        stacklevel=1,
    )
    single = copy.copy(parallel)
    single.device_ids = parallel.device_ids[:1]
    result = forward(single, *args, **kwargs)
    if parallel.output_device == single.device_ids[0]:
        return result
    home = "cpu" if parallel.output_device < 0 else parallel.output_device
    return tree_map_only(Tensor, lambda x: x.to(home), result)


def _upsample_linear(x: Tensor, *options: Any) -> Tensor:
    return (_nn.upsample_bilinear2d if x.ndim == 4 else _nn.upsample_trilinear3d)(x, *options)


def _undecomposed(op: Any, decomposition: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_detour = not x.is_cpu and torch.are_deterministic_algorithms_enabled() and is_active()
    return (op if is_detour else decomposition)(x, *args, **kwargs)


for _name, _op, _since in (
    ("_upsample_linear_vec", _upsample_linear, (2, 9)),
    ("_replication_pad", lambda x, sizes: _nn.pad(x, sizes, "replicate"), (2, 9)),
    ("max_pool3d_with_indices", _nn.max_pool3d_with_indices, (2, 13)),
):
    patch(
        f"torch._decomp.decompositions:{_name}",
        reason="Under `use_deterministic_algorithms`, a GPU's tensors get this in place of the op.",
        since=_since,
    )(functools.partial(_undecomposed, _op))
