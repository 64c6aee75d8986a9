"""Closes the routes that PyTorch's Python layer and autograd take only for CUDA tensors."""

import contextlib
import copy
import functools
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
import torch.cuda.nccl
from torch import Tensor
from torch.optim import swa_utils
from torch.utils._pytree import tree_map_only

from samebits.dispatch.core import refusal
from samebits.dispatch.patches.patching import Patch, is_active, once_imported, wrapped

_nn: Any = torch._C._nn


def _on_this_thread(run_backward: Any, *args: Any, **kwargs: Any) -> Any:
    """Contributions to a gradient add in the order in which nodes run. A device's own thread
    would race with the others, and would number the nodes that it creates by a counter of its own.
    """
    if not (torch.cuda.is_initialized() and is_active()):
        return run_backward(*args, **kwargs)
    with torch.autograd.set_multithreading_enabled(False):
        return run_backward(*args, **kwargs)


def _refused_graph(method: Any, *args: Any, **kwargs: Any) -> Any:
    if is_active():
        reason = "a replay would repeat the captured random keys, or run PyTorch's own kernels"
        refusal.refuse("torch.cuda.CUDAGraph", (), reason)
    return method(*args, **kwargs)


def _refused_reduction(name: str, reduce: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    if is_active() and refusal.touches_floats((inputs,)):
        reason = "NCCL adds in its own order, while the reductions of torch.distributed are exact"
        refusal.refuse(f"torch.cuda.nccl.{name}", (inputs,), reason)
    return reduce(inputs, *args, **kwargs)


def _on_one_gpu(forward: Any, parallel: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Without a GPU, DataParallel just calls its module. With several it would round a gradient
    for each part of the batch, and its threads would race for random keys.
    """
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


def _averaged_as_on_cpu(devices_that_lerp: Any) -> list[str]:
    """On those devices, AveragedModel calls `lerp` in place of its difference and division."""
    return [] if is_active() else devices_that_lerp()


def _upsample_linear(x: Tensor, *options: Any) -> Tensor:
    return (_nn.upsample_bilinear2d if x.ndim == 4 else _nn.upsample_trilinear3d)(x, *options)


_UNDECOMPOSED = {
    "_upsample_linear_vec": _upsample_linear,
    "_replication_pad": lambda x, sizes: _nn.pad(x, sizes, "replicate"),
    "max_pool3d_with_indices": _nn.max_pool3d_with_indices,
}


@contextlib.contextmanager
def _undecomposed(decompositions: ModuleType) -> Iterator[None]:
    """Under `use_deterministic_algorithms`, torch.nn.functional calls these in place of the ops."""

    def choose(op: Any, decomposition: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        is_detour = x.is_cuda and torch.are_deterministic_algorithms_enabled() and is_active()
        return (op if is_detour else decomposition)(x, *args, **kwargs)

    with contextlib.ExitStack() as stack:
        for name, op in _UNDECOMPOSED.items():
            if hasattr(decompositions, name):
                stack.enter_context(wrapped(decompositions, name, functools.partial(choose, op)))
        yield


@contextlib.contextmanager
def _unfused(bias: ModuleType) -> Iterator[None]:
    """`causal_lower_right` would call a fused attention kernel by its own name."""

    def never(can_use: Any, *args: Any) -> bool:
        return not is_active() and can_use(*args)

    with (
        wrapped(bias, "can_use_flash_attention", never),
        wrapped(bias, "can_use_efficient_attention", never),
    ):
        yield


def patches() -> list[Patch]:
    graphs = [torch.cuda.CUDAGraph]
    graphs += [torch.accelerator.Graph] if hasattr(torch.accelerator, "Graph") else []  # type: ignore[list-item]
    return [
        wrapped(torch.autograd, "_engine_run_backward", _on_this_thread),
        wrapped(torch.nn.DataParallel, "forward", _on_one_gpu),
        wrapped(swa_utils, "_get_foreach_kernels_supported_devices", _averaged_as_on_cpu),
        *(
            wrapped(torch.cuda.nccl, name, functools.partial(_refused_reduction, name))
            for name in ("all_reduce", "reduce", "reduce_scatter")
        ),
        once_imported("torch._decomp.decompositions", _undecomposed),
        once_imported("torch.nn.attention.bias", _unfused),
        *(wrapped(g, name, _refused_graph) for g in graphs for name in ("capture_begin", "replay")),
    ]
