"""Makes torch.export, make_fx and functionalize see ATen ops with the values of eager mode."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from samebits.dispatch.core import capture, catalogue, schemas
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import Setting, add, patch
from samebits.errors import UnsupportedOpError
from samebits.ops.define.declare import Kind
from samebits.primitives.bypass import bypass

aten = torch.ops.aten
_COMPOSITE = DispatchKey.CompositeImplicitAutograd


def _unrecordable(what: str) -> UnsupportedOpError:
    return UnsupportedOpError(
        f"A graph of ATen ops cannot hold {what} with the bits of samebits. Capture the forward "
        "pass alone, which autograd can differentiate, or capture inside samebits.stock()."
    )


def _attention(
    record: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, _: Any, *options: Any
) -> Tensor:
    """It draws its own seed."""
    dropout, causal, scale = options
    keywords = {"scale": scale, "enable_gqa": bool(q.shape[-3] != k.shape[-3])}
    op = aten.scaled_dot_product_attention.default
    return record(op, (q, k, v, mask, dropout, causal), keywords)


def _attention_backward(
    _: Any, grad: Tensor, wanted: Sequence[bool], q: Tensor, k: Tensor, v: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    mask, _, dropout, causal, scale = rest
    for is_so, case in (
        (dropout, "with dropout"),
        (wanted[3], "for its mask"),
        (q.shape[-1] != v.shape[-1], "with values of another width"),
        (not q.shape[:-3] == k.shape[:-3] == v.shape[:-3], "with inputs that samples share"),
        (not q.is_cpu, "on a GPU"),
    ):
        if is_so:
            raise _unrecordable(f"the gradient of scaled_dot_product_attention {case}")
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.zeros_like(mask, dtype=q.dtype).where(mask, -math.inf)
    if mask is not None:
        mask = mask.expand(*q.shape[:-1], k.shape[-2]).flatten(0, -4)
    grad, *inputs = (x.flatten(0, -4).contiguous() for x in (grad, q, k, v))
    options = {"attn_mask": mask, "scale": scale}
    results = aten._scaled_dot_product_flash_attention_for_cpu(*inputs, 0.0, causal, **options)
    gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(
        grad, *inputs, *results, 0.0, causal, **options
    )
    # PyTorch's kernel and ours lay them out differently, and later nodes may view them.
    copies = (x.clone(memory_format=torch.contiguous_format) for x in gradients)
    return *(y.view(x.shape) for y, x in zip(copies, (q, k, v), strict=True)), grad.new_empty(0)


_SPELLINGS: dict[str, Callable[..., Any]] = {
    "samebits::attention": _attention,
    "samebits::attention_backward": _attention_backward,
}


@patch(
    "torch.fx.experimental.proxy_tensor:proxy_call",
    reason="A graph that names one of our own ops would not load without samebits.",
)
def _record(record: Any, mode: Any, op: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
    if op.namespace != "samebits":
        return record(mode, op, pre_dispatch, args, kwargs)
    if op.name() == "samebits::seed":  # only attention reads it
        return op(*args, **kwargs)
    if op.name() not in _SPELLINGS:
        raise _unrecordable(op.name())

    def record_whole(composite: Any, args: Any, kwargs: Any) -> Any:
        with torch.fx.experimental.proxy_tensor.disable_proxy_modes_tracing():
            return record(mode, composite, True, args, kwargs)

    with mode:
        return _SPELLINGS[op.name()](record_whole, *args, **kwargs)


def _is_ours(op: Any) -> bool:
    """Whether samebits defines the op's values or derivatives."""
    entry = catalogue.aten().get(op.name(), catalogue.Entry())
    return any(
        d.implementation or d.kind is not Kind.UNTOUCHED for d in entry.declarations.values()
    )


def _keeps_bits(op: Any, decomposition: Any) -> bool:
    if not torch._C._dispatch_has_kernel(op.name()):
        return True
    is_native = isinstance(decomposition, functools.partial)  # the C++ that eager mode runs
    return not _is_ours(op) and (is_native or not schemas.is_composite(op.name()))


@patch(
    "torch.export.decomp_utils:CustomDecompTable.__init__",
    reason="The default decompositions are other formulas, which round at other steps.",
)
def _keep_ours_whole(initialise: Any, table: Any) -> None:
    initialise(table)
    if is_active():
        table.decomp_table = {op: f for op, f in table.decomp_table.items() if _keeps_bits(op, f)}


@patch(
    "torch.onnx._internal.exporter._fx_passes:decompose_with_registry",
    reason="ONNX needs PyTorch's decompositions for the ops that it lacks.",
)
def _decompose_as_stock(decompose: Any, *args: Any, **kwargs: Any) -> Any:
    with bypass():
        return decompose(*args, **kwargs)


def _resize(op: Any, x: Tensor, size: Any, align_corners: bool, scales: Any = None) -> Tensor:
    """As the composite in C++, which would fix symbolic sizes."""
    size = torch._decomp.decompositions.upsample_compute_output_size(x.shape, size, scales)
    return op.overloadpacket.default(x, size, align_corners, *(scales or ()))


_RESIZING = [f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")]


def _eager_kernel(op: Any) -> Callable[..., Any] | None:
    """What runs in eager mode, for an op to which the Python dispatcher gives another formula."""
    if op in [getattr(aten, name).vec for name in _RESIZING]:
        return functools.partial(_resize, op)
    if not _is_ours(op):
        return None
    if schemas.is_composite(op.name()):
        return functools.partial(op._op_dk, _COMPOSITE)
    # With a composite too, it only stands for another op: batch norm, or a choice of pixels.
    is_alias = _COMPOSITE in op.py_kernels
    return None if is_alias else functools.partial(op._op_dk, DispatchKey.Autograd)


def _either(ours: Any, theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
    return (ours if is_active() and not capture.is_for_shapes_only() else theirs)(*args, **kwargs)


@functools.cache
def _python_kernels() -> dict[tuple[Any, Any], Callable[..., Any]]:
    """Ours, by op and dispatch key. An op that has such a kernel has been looked up."""
    packets = [x for x in vars(aten).values() if isinstance(x, torch._ops.OpOverloadPacket)]
    return {
        (op, key): functools.partial(_either, ours, op.py_kernels[key])
        for packet in packets
        for op in list(vars(packet).values())
        for key in (_COMPOSITE, DispatchKey.Autograd)
        if isinstance(op, torch._ops.OpOverload) and key in op.py_kernels
        if (ours := _eager_kernel(op))
    }


def _swap(kernels: dict[tuple[Any, Any], Any]) -> dict[tuple[Any, Any], Any]:
    before = {(op, key): op.py_kernels[key] for op, key in kernels}
    for (op, key), kernel in kernels.items():
        op.py_kernels[key] = kernel
        op._dispatch_cache.clear()
    return before


add(
    Setting(
        "torch._decomp.decompositions:matmul",
        "For symbolic sizes, PyTorch swaps in Python formulas for this op and some others.",
        lambda _: _swap(_python_kernels()),
        lambda _, kernels: _swap(kernels),
    )
)


def _like_input(mode: Any, _: Any, grad: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The second argument is the input, or else the third is its shape."""
    with mode:
        return grad.new_empty(args[0].shape if isinstance(args[0], Tensor) else args[1])


def _add_shape_rules(module: Any) -> list[Any]:
    names = [*_RESIZING, "multi_margin_loss", "multilabel_margin_loss"]
    ops = [getattr(aten, f"{name}_backward").default for name in names]
    added = [op for op in ops if op not in module.op_implementations_dict]
    module.op_implementations_dict.update(dict.fromkeys(added, _like_input))
    return added


add(
    Setting(
        "torch._subclasses.fake_impls:op_implementations_dict",
        "PyTorch has no symbolic shapes for the gradients that those formulas spare it.",
        _add_shape_rules,
        lambda module, ops: [module.op_implementations_dict.pop(op, None) for op in ops],
    )
)


@patch(
    "torch._functorch.autograd_function:CustomFunctionHigherOrderOperator.__call__",
    reason="`functionalize` rejects every autograd.Function, though ours change no input.",
)
def _through_functionalize(call: Any, operator: Any, function: Any, /, *args: Any) -> Any:
    top = torch._C._functorch.peek_interpreter_stack()
    is_functionalizing = top and top.key() == torch._C._functorch.TransformType.Functionalize
    if not (is_functionalizing and function.__module__.startswith("samebits.")):
        return call(operator, function, *args)
    interpreter: Any = torch._functorch.pyfunctorch.coerce_cinterpreter(top)
    level: Any = torch._subclasses.functional_tensor.FunctorchFunctionalizeAPI(interpreter)
    inputs = level.unwrap_tensors(args)
    with level.redispatch_to_next():
        results = operator(function, *inputs)
    return level.wrap_tensors(results)
