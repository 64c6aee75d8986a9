"""A PrivateUse1 device that, like MPS, has no float64, and that can do no arithmetic at all.

It allocates, makes views, and copies within one dtype. Any other op that reaches it raises, as do
the routes of its own that it has where MPS has them. Nothing can undo `install`.
"""

import types

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "bare"
KEY = "PrivateUse1"
_VIEWS = "as_strided view _reshape_alias unfold view_as_real view_as_complex"

_libraries = []
traffic = []
"""The bytes of each copy to or from the device."""


def _check(dtype):
    if dtype in (torch.float64, torch.complex128):
        raise TypeError(f"the device {NAME} has no {dtype}")


def _kernel_of(key, name):
    """One that only works on sizes and strides, and so serves for any device."""
    call = torch._C._dispatch_get_computed_kernel_for_dispatch_key(f"aten::{name}", key).call_boxed
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    return lambda *args, **kwargs: call(keys, *args, **kwargs)


_set = _kernel_of("Meta", "set_.source_Storage_storage_offset")  # which grows the storage


def _empty_strided(size, stride, *, dtype=None, **options):
    dtype = dtype or torch.get_default_dtype()
    _check(dtype)
    x = torch._C._acc.create_empty_tensor((0,), dtype)
    _set(x, x.untyped_storage(), 0, size, stride)
    return x


def _strides(size, memory_format):
    return torch.empty(size, memory_format=memory_format, device="meta").stride()


def _empty(size, *, memory_format=None, dtype=None, **options):
    return _empty_strided(size, _strides(size, memory_format), dtype=dtype)


class _Wrapper(torch.Tensor):
    __torch_dispatch__ = classmethod(lambda *args, **kwargs: NotImplemented)


def _zero_tensor(size, *, dtype=None, **options):
    """Zeros without memory, which derivatives use. Python can give that key only to a subclass."""
    _check(dtype)
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.ZeroTensor)
    x = torch.Tensor._make_wrapper_subclass(
        _Wrapper, size, dtype=dtype, device=f"{NAME}:0", _extra_dispatch_keys=keys
    )
    with torch._C._DisableTorchDispatch():
        return torch.Tensor._make_subclass(torch.Tensor, x)


def _resize(x, size, *, memory_format=None):
    return _set(x, x.untyped_storage(), x.storage_offset(), size, _strides(size, memory_format))


def _on_host(x):
    """The device's memory is a CPU storage that its own, which has none, carries along."""
    if x.is_cpu:
        return x
    storage = x.untyped_storage()
    memory = vars(storage).setdefault("memory", torch.UntypedStorage(0))
    if memory.nbytes() < storage.nbytes():
        memory.resize_(storage.nbytes())
    layout = x.storage_offset(), x.shape, x.stride()
    return torch.empty(0, dtype=x.dtype, device="cpu").set_(memory, *layout)


def _copy_from(source, target, non_blocking=False):
    is_lazy = any(x.is_conj() or x.is_neg() for x in (source, target))
    assert source.dtype is target.dtype and not is_lazy, "the device was asked to compute"
    if source.device != target.device:
        traffic.append(target.nbytes)
    _on_host(target).copy_(_on_host(source))
    return target


def _own_route(*args, **kwargs):
    raise AssertionError("the device's own route was taken")


def _no_sparse(x):
    raise NotImplementedError(f"the device {NAME} has no sparse tensors")


def _module():
    module = types.ModuleType(NAME)
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    )
    return module


def install():
    _setup_privateuseone_for_python_backend(NAME, _module())
    aten, every = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend((aten, every))
    for name in _VIEWS.split():
        aten.impl(name, _kernel_of("CPU", name), KEY)
    aten.impl("empty.memory_format", _empty, KEY)
    aten.impl("empty_strided", _empty_strided, KEY)
    aten.impl("_efficientzerotensor", _zero_tensor, KEY)
    aten.impl("resize_", _resize, KEY)
    aten.impl("_copy_from", _copy_from, KEY)
    for name in ("linear", "max_pool2d", "_fused_rms_norm", "mish_backward", "gt.Scalar"):
        aten.impl(name, _own_route, KEY)
    for name in ("crow_indices", "col_indices", "ccol_indices", "row_indices", "values"):
        aten.impl(name, _no_sparse, f"SparseCsr{KEY}")  # PyTorch lets any such device make one
    aten.impl("tanh", _own_route, f"Autograd{KEY}")
    aten.impl("tanh", _own_route, f"Autocast{KEY}")
    every.fallback(torch.library.fallthrough_kernel, f"Autocast{KEY}")
