"""Optimisers take their single-tensor route, and go on from a loaded state as if unstopped."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from samebits.dispatch.core import devices, fenv, refusal
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.optim.one_pass import (
    have_own_memory,
    in_one_pass,
    is_intercepted,
    is_modest,
)
from samebits.dispatch.patches.table import patch
from samebits.ops.nn.training import adam_step, count_step
from samebits.primitives.cpu import modes

_OPTIMIZERS = "_adafactor adadelta adagrad adam adamax asgd nadam radam rmsprop rprop sgd"
_FUSED = ("adagrad", "adam", "sgd")
_ELEMENTWISE = ("adadelta", "adagrad", "adamax", "nadam", "radam", "rmsprop", "sgd")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_SCALARS = ("mu_product", "eta", "mu")  # NAdam's and ASGD's, of the default dtype


def _single_route(module: str, own: Any, *args: Any, **options: Any) -> None:
    if not is_active():
        return own(*args, **options)
    if not modes.is_default():
        return fenv.call_in_default(_single_route, module, own, *args, **options)
    if options.get("capturable"):  # its bias corrections are other ops, with other bits
        refusal.refuse("torch.optim", (), "capturable=True")
        return own(*args, **options)
    # A fused optimiser is handed gradients that GradScaler has not unscaled or checked yet.
    scale, found_inf = options.get("grad_scale"), options.get("found_inf")
    if scale is not None or found_inf is not None:
        if scale is not None:
            inverse = scale.float().reciprocal().reshape(())
            for grad in args[1]:
                grad.mul_(inverse)
        if found_inf is not None and found_inf.item():
            return None
        options |= {"grad_scale": None, "found_inf": None}
    name = f"_single_tensor_{module.lstrip('_')}"
    single = inspect.unwrap(getattr(sys.modules[f"torch.optim.{module}"], name))
    if module == "adam":
        for beta in "beta1", "beta2":  # PyTorch 2.9 would promote by one that has a dimension
            if isinstance(options[beta], Tensor) and options[beta].ndim:
                options[beta] = options[beta].squeeze()
        return _adam_in_one_pass(single, *args, **options)
    if module in _ELEMENTWISE:
        return in_one_pass(single, *args, **options)
    return single(*args, **options)


def _is_plain(param: Tensor, *others: Tensor) -> bool:
    dtype, shape, device = param.dtype, param.shape, param.device
    for x in (param, *others):
        if not (type(x) in _PLAIN_TYPES and x.device == device and x.layout is torch.strided):
            return False
        if x.dtype is not dtype or x.shape != shape:
            return False
    is_wide = dtype is torch.float32 or dtype is torch.float64
    return is_wide and device.type in devices.SUPPORTED and have_own_memory(param, *others)


def _counted(counts: list[Tensor]) -> list[float]:
    """Adds 1 to each. A fused optimiser keeps them on the GPU, which is waited for only once."""
    for count in counts:
        count_step(count, out=count)
    is_on_gpu = counts and counts[0].is_cuda and not counts[0].ndim
    if is_on_gpu and len({(count.device, count.dtype, count.shape) for count in counts}) == 1:
        return torch.stack(counts).tolist()
    return [count.item() for count in counts]


def _adam_in_one_pass(single: Callable[..., None], *lists: list[Tensor], **options: Any) -> None:
    """Gives the bits of `single` with one pass over each parameter instead of eight."""
    numbers = [options[name] for name in ("beta1", "beta2", "lr", "weight_decay", "eps")]
    if (
        options["amsgrad"]
        or options["differentiable"]
        or not all(map(is_modest, numbers))
        or is_intercepted()
        or not all(map(_is_plain, *lists[:4]))
        or not all(map(_is_plain, lists[5]))
    ):
        return in_one_pass(single, *lists, **options)
    beta1, beta2, rate, decay, eps = numbers
    mode = "" if decay == 0 else "decoupled" if options["decoupled_weight_decay"] else "coupled"
    decay = 1 - rate * decay if mode == "decoupled" else decay
    kernel = adam_step.given(decay_mode=mode, is_light=bool(abs(1 - beta1) < 0.49))
    steps = _counted(lists[5])
    fixed = decay, 1 - beta1, beta2, 1 - beta2
    scalars = {
        step: (*fixed, (1 - beta2**step) ** 0.5, eps, -(rate / (1 - beta1**step)))
        for step in set(steps)
    }
    for param, grad, mean, square, count, step in zip(*lists[:4], lists[5], steps, strict=True):
        grad = -grad if options["maximize"] else grad
        state = param, mean, square
        kernel(param, grad, mean, square, *scalars[step], out=state)
        torch.autograd.graph.increment_version((*state, count))
    return None


for _module in _OPTIMIZERS.split():
    _name = _module.lstrip("_")
    _routes = "_single_tensor_", "_multi_tensor_", *["_fused_"] * (_name in _FUSED)
    patch(
        *(f"torch.optim.{_module}:{route}{_name}" for route in _routes),
        reason="Each route has its own bits, and PyTorch chooses one by device.",
    )(functools.partial(_single_route, _module))


@patch(
    "torch.optim.swa_utils:_get_foreach_kernels_supported_devices",
    reason="On those devices, AveragedModel calls `lerp` in place of its difference and division.",
)
def _averaged_as_on_cpu(devices_that_lerp: Any) -> list[str]:
    return [] if is_active() else devices_that_lerp()


@patch(
    "torch.optim.optimizer:Optimizer.load_state_dict",
    reason="PyTorch casts all state to the parameter's dtype, also what was kept in another.",
)
def _load(load: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
    if not is_active():
        return load(optimizer, *args, **kwargs)
    # Ours run between the program's own hooks, which may replace the dict or read the state.
    given: list[dict[str, Any]] = []
    with (
        optimizer.register_load_state_dict_pre_hook(lambda _, saved: given.append(saved)),
        optimizer.register_load_state_dict_post_hook(lambda _: _uncast(optimizer, given[-1]), True),
    ):
        return load(optimizer, *args, **kwargs)


def _params(groups: list[dict[str, Any]]) -> list[Any]:
    return [param for group in groups for param in group["params"]]


def _uncast(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    keys, params = _params(saved["param_groups"]), _params(optimizer.param_groups)
    for key, param in zip(keys, params, strict=True):
        values, state = saved["state"].get(key), optimizer.state.get(param)
        if isinstance(values, dict) and isinstance(state, dict):
            for name in values.keys() & state.keys() - {"step"}:
                keeps = functools.partial(_keeps_dtype, optimizer, param, name)
                state[name] = _as_saved(values[name], state[name], keeps)


def _as_saved(saved: Any, loaded: Any, keeps_dtype: Callable[[Tensor], bool]) -> Any:
    if type(saved) is type(loaded) and type(saved) in (list, tuple):
        return type(saved)(
            map(functools.partial(_as_saved, keeps_dtype=keeps_dtype), saved, loaded)
        )
    if not (isinstance(saved, Tensor) and isinstance(loaded, Tensor)):
        return loaded
    is_wrong = saved.dtype is not loaded.dtype and keeps_dtype(saved)
    return saved.to(loaded.device, copy=True) if is_wrong else loaded


def _keeps_dtype(optimizer: Optimizer, param: Tensor, name: str, saved: Tensor) -> bool:
    """False for what is known to have the parameter's dtype: a checkpoint of one of PyTorch's
    optimisers still loads into a model that was cast since.
    """
    kinds = [kind for kind in type(optimizer).__mro__ if kind is not Optimizer]
    if name in _SCALARS or not any(kind.__module__.startswith("torch.optim") for kind in kinds):
        return True
    # The state of L-BFGS is of all gradients, end to end.
    params = _params(optimizer.param_groups) if isinstance(optimizer, LBFGS) else [param]
    dtypes = [(x.is_leaf and getattr(x, "grad_dtype", None)) or x.dtype for x in params]
    return saved.dtype is functools.reduce(torch.promote_types, dtypes)
