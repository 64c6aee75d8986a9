"""One autocast policy for every device and version: PyTorch 2.13's for CUDA."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import devices, schemas, stock
from samebits.dispatch.core.stock import is_active
from samebits.primitives.nests import leaves

_LOWER_PRECISION = """_convolution _convolution.deprecated conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution prelu addmm addmv
    addr matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul linalg_multi_dot
    _thnn_fused_lstm_cell _thnn_fused_gru_cell lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    _scaled_dot_product_flash_attention scaled_dot_product_attention"""
_FLOAT32 = """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan
    pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar softplus layer_norm native_layer_norm rms_norm
    group_norm frobenius_norm.dim nuclear_norm nuclear_norm.dim cosine_similarity poisson_nll_loss
    cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss smooth_l1_loss
    huber_loss mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss
    triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm
    logsumexp upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d _upsample_bicubic2d_aa"""
_FLOAT32_UNLESS_TOLD = """prod prod.dim_int softmax.int log_softmax.int cumprod cumsum
    linalg_vector_norm linalg_matrix_norm linalg_matrix_norm.str_ord sum sum.dim_IntList"""
_WIDEST = (
    "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"
)
_FLOAT32_AND_BACK = "roi_align roi_pool ps_roi_align ps_roi_pool deform_conv2d"  # torchvision's

Policy = Callable[[str, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Gets the type of device, the op and its arguments."""


class _Cache(threading.local):
    """As in PyTorch, a weight is cast once for each autocast region. Its gradient depends on it."""

    def __init__(self) -> None:
        self.casts: dict[tuple[int, torch.dtype], tuple[Tensor, Tensor]] = {}


_cache = _Cache()


def _is_eligible(x: Any, device: str) -> bool:
    """A 0-dim CPU tensor beside a GPU's is cast too, as it would be if all were on the CPU."""
    if not (isinstance(x, Tensor) and x.is_floating_point()) or x.dtype is torch.float64:
        return False
    return x.is_cpu if device == "cpu" else x.device.type == device or (x.is_cpu and not x.ndim)


def _cast(x: Any, dtype: torch.dtype, device: str) -> Any:
    if isinstance(x, (list, tuple)):
        return [_cast(item, dtype, device) for item in x]
    if not _is_eligible(x, device) or x.dtype is dtype:
        return x
    is_weight = x.dtype is torch.float32 and x.requires_grad and x.is_leaf and not x._is_view()
    if not (is_weight and torch.is_autocast_cache_enabled() and torch.is_grad_enabled()):
        return x.to(dtype)
    key = id(x), dtype
    if key not in _cache.casts:
        _cache.casts[key] = x, x.to(dtype)
    return _cache.casts[key][1]


def _casting(choose: Callable[[str, Any], torch.dtype]) -> Policy:
    def policy(device: str, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        dtype = choose(device, args)
        keywords = {name: _cast(x, dtype, device) for name, x in kwargs.items()}
        return op(*_cast(args, dtype, device), **keywords)

    return policy


def _widest(device: str, args: Any) -> torch.dtype:
    lower = torch.get_autocast_dtype(device)
    dtypes = {x.dtype for x in leaves(args) if _is_eligible(x, device)} - {lower}
    if dtypes and torch.float32 not in dtypes:
        raise RuntimeError(f"Unexpected floating ScalarType under autocast to {lower}: {dtypes}")
    return torch.float32 if dtypes else lower


def _float32_unless_told(
    device: str, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    is_told = any(isinstance(x, torch.dtype) for x in (*args, *kwargs.values()))
    if _is_eligible(args[0], device) and not is_told:
        kwargs["dtype"] = torch.float32
    return op(*args, **kwargs)


def _norm(device: str, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    x, p, dims, keepdim = args + (None, 2, [], False)[len(args) :]
    dtype = torch.float32 if _is_eligible(x, device) else x.dtype
    return torch.ops.aten.norm.ScalarOpt_dim_dtype(x, p, dims, keepdim, dtype=dtype)


_float32 = _casting(lambda *_: torch.float32)


def _float32_and_back(device: str, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result, dtype = _float32(device, op, args, kwargs), args[0].dtype
    return result.to(dtype) if isinstance(result, Tensor) else (result[0].to(dtype), *result[1:])


def _banned(*_: Any) -> Any:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast, and samebits follows CUDA's "
        "policy on every device. Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
    )


_POLICIES: dict[str, Policy] = {
    f"aten::{name}": policy
    for names, policy in (
        (_LOWER_PRECISION, _casting(lambda device, _: torch.get_autocast_dtype(device))),
        (_FLOAT32, _float32),
        (_WIDEST, _casting(_widest)),
        (_FLOAT32_UNLESS_TOLD, _float32_unless_told),
        ("norm.Scalar norm.ScalarOpt_dim", _norm),
        ("binary_cross_entropy", _banned),
    )
    for name in names.split()
}
_POLICIES["torchvision::nms"] = _float32
_POLICIES |= {f"torchvision::{name}": _float32_and_back for name in _FLOAT32_AND_BACK.split()}


def _kernel(name: str, backend: str) -> Callable[..., Any]:
    key_name, kind = f"Autocast{backend}", backend.lower()
    key = torch._C._dispatch_key_parse(key_name)
    below = torch._C._dispatch_keyset_full_after(key).remove(torch._C.DispatchKey.PythonDispatcher)
    pass_on, this_key = stock.Redispatch(name, below).call, torch._C.DispatchKeySet(key)
    own = stock.displaced(name, key_name) if schemas.has_kernel(name, key_name) else pass_on
    policy = _POLICIES.get(name)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_active():
            return own(keys, args, kwargs)
        if policy is None:
            return pass_on(keys, args, kwargs)
        device = torch._C._get_privateuse1_backend_name() if kind == "privateuse1" else kind
        with torch._C._ExcludeDispatchKeyGuard(this_key), torch._C.DisableTorchFunction():
            return policy(device, schemas.overload(name), args, kwargs)

    return kernel


def kernels_of(backend: str, names: Iterable[str]) -> list[tuple[str, str, Callable[..., Any]]]:
    """A kernel for each op that either our policy or PyTorch's for the backend mentions."""
    key = f"Autocast{backend}"
    if torch._C._parse_dispatch_key(key) is None:  # the lazy device, for one, has no autocast
        return []
    return [
        (name, key, _kernel(name, backend))
        for name in names
        if name in _POLICIES or (name.startswith("aten::") and schemas.has_kernel(name, key))
    ]


def kernels() -> list[tuple[str, str, Callable[..., Any]]]:
    names = [name for name in schemas.all_names() if name.startswith("aten::")]
    return [found for kind in devices.SUPPORTED for found in kernels_of(kind.upper(), names)]


def clear_cache() -> None:
    _cache.casts.clear()
