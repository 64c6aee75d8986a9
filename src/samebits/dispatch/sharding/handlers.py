"""Takes DTensor's ops over, by way of the table of handlers that it reads before all else.

DTensor's own choices are cached in C++ and by thread, and change with each version. Its handlers
are looked up at every op, so they can follow the switch and a `stock()` block.
"""

import functools
import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.distributed.tensor import DTensor

from samebits.dispatch.core import capture, catalogue, fenv, kernels, refusal, schemas
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.sharding import parts
from samebits.dispatch.sharding.calls import RULES, Call, Rule
from samebits.dispatch.sharding.rules import draws, elementwise
from samebits.ops.define.declare import mark_unchecked
from samebits.primitives.cpu import modes
from samebits.primitives.nests import tensors_in

ATTRIBUTE = "_custom_op_handlers"
_Key = torch._C.DispatchKey
# They read no value, or DTensor's own handlers refuse all but what is trivial.
_LEFT_ALONE = """is_same_size is_pinned is_set_to record_stream _has_same_storage_numel
    _has_compatible_shallow_copy_type _assert_tensor_metadata as_strided resize resize_as set
    _fw_primal _make_dual lift_fresh size stride numel dim storage_offset is_contiguous
    is_non_overlapping_and_dense is_strides_like_format"""
_TAKE_PLAIN = ("nll_loss", "cross_entropy_loss")  # `loss_parallel` allows plain targets


class _Thread(threading.local):
    is_passing_on = False


_thread = _Thread()


def own_handlers() -> dict[Any, Any]:
    """The program's, and DTensor's."""
    return vars(DTensor._op_dispatcher)[ATTRIBUTE]


def _pass_on(op: Any, args: Any, kwargs: Any) -> Any:
    before, _thread.is_passing_on = _thread.is_passing_on, True
    try:
        return op(*args, **kwargs)
    finally:
        _thread.is_passing_on = before


def is_in_force() -> bool:
    return is_active() and not _thread.is_passing_on


def _in_steps(key: Any) -> Rule:
    def rule(call: Call) -> Any:
        args, kwargs = call.arguments()
        return call.op._op_dk(key, *args, **kwargs)

    return rule


def _as_dtensor_does(call: Call) -> Any:
    return _pass_on(call.op, *call.arguments())


_composite = _in_steps(_Key.CompositeImplicitAutograd)
_composed = _in_steps(_Key.CompositeExplicitAutograd)


@functools.cache
def _rule_of(op: Any) -> Rule:
    name = op.name()
    family = schemas.family(name)
    if name in RULES:
        return RULES[name]
    if schemas.is_composite(name):  # these get here in inference mode
        return _composite
    entry = catalogue.aten().get(name)
    dense = entry and entry.declarations.get("dense")
    is_composed = dense and dense.composed and schemas.has_kernel(name, "CompositeExplicitAutograd")
    if kernels.is_random(name):
        return _composed if is_composed and family.endswith("_like") else draws.whole
    if is_composed and family.startswith("_foreach_"):
        return _composed
    if op.is_view:  # of a gathered copy, it would lose writes
        return _as_dtensor_does
    return elementwise.pointwise if elementwise.is_pointwise(name) else Call.locally


def _mesh_of(op: Any, tensors: list[Tensor]) -> Any:
    """Checks the operands as DTensor does. Its derivatives, and ours, may make plain tensors."""
    spread = [x for x in tensors if isinstance(x, DTensor)]
    mesh = next((x for x in spread if x.ndim), spread[0]).device_mesh
    for x in tensors:
        if isinstance(x, DTensor):
            is_scalar = not x.ndim and not parts.is_partial(x)
            if x.device_mesh is not mesh and x.device_mesh != mesh and not is_scalar:
                raise RuntimeError(
                    f"{op}: the DTensors lie on two meshes, {mesh} and {x.device_mesh}"
                )
        elif not (
            x.numel() == 1
            or DTensor._op_dispatcher._allow_implicit_replication
            or torch._C._current_graph_task_id() != -1
            or schemas.family(op.name()).startswith(_TAKE_PLAIN)
        ):
            raise RuntimeError(
                f"{op}: got mixed torch.Tensor and DTensor. Convert each torch.Tensor to a DTensor."
            )
    return mesh


def handle(op: Any, args: Any, kwargs: Any) -> Any:
    if not is_in_force():  # a library has copied our table, and has put it in place since
        vars(DTensor._op_dispatcher)[ATTRIBUTE] = without_ours(own_handlers())
        return op(*args, **kwargs)
    if not modes.is_default():
        return fenv.call_in_default(handle, op, args, kwargs)
    rule = _rule_of(op)
    if rule is _composite or rule is _composed:
        return rule(Call(op, args, kwargs, None))
    tensors = tensors_in((*args, *kwargs.values()))
    spread = [x for x in tensors if isinstance(x, DTensor)]
    try:
        local = spread[0]._local_tensor
        if type(local) is not Tensor and is_fake(local):
            if capture.is_building_graph():
                raise NotImplementedError("a graph of DTensor's ops would add rounded parts")
            return _pass_on(op, args, kwargs)
        if local.is_meta or spread[0].device_mesh.get_coordinate() is None:  # it has no values
            # For `equal`, DTensor would wait for the ranks of the mesh.
            return op is torch.ops.aten.equal.default or _pass_on(op, args, kwargs)
        if op is torch.ops.aten.clone.default and parts.is_partial(args[0]):  # it keeps the parts
            return _pass_on(op, args, kwargs)
        return rule(Call(op, args, kwargs, _mesh_of(op, tensors)))
    except NotImplementedError as error:
        if type(error) is not NotImplementedError or "not implemented for" in str(error):
            raise
        refusal.refuse(op.name().removeprefix("samebits::"), spread, str(error))
        return _pass_on(op, args, kwargs)
    except Exception as error:
        # A composite would run PyTorch's own for its wording, and wait there for the other ranks.
        mark_unchecked(error)
        raise


def check_unhandled(op: Any) -> None:
    """For an op that DTensor is about to split by itself."""
    if is_in_force() and op in _ours():
        refusal.refuse(op.name(), (), "this PyTorch's DTensor does not ask its handlers first")


class _Table(dict[Any, Any]):
    """Ours. What the program writes to it goes to the program's own."""

    def __setitem__(self, op: Any, handler: Any) -> None:
        own_handlers()[op] = handler
        if self.get(op) is not handle:
            super().__setitem__(op, handler)

    def __delitem__(self, op: Any) -> None:
        self.pop(op)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for op, handler in dict(*args, **kwargs).items():
            self[op] = handler

    def pop(self, op: Any, *default: Any) -> Any:
        if self.get(op) is not handle:
            super().pop(op, None)
        return own_handlers().pop(op, *default)


@functools.cache
def _ours() -> dict[Any, Any]:
    names = [n for n in schemas.all_names() if n.startswith(("aten::", "samebits::"))]
    left_alone, found = set(_LEFT_ALONE.split()), {}
    for name in names:
        if schemas.family(name).removeprefix("sym_") not in left_alone:
            namespace, _, rest = name.partition("::")
            packet, _, overload = rest.partition(".")
            op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
            found[op] = handle
    return found


_built_in = dict(own_handlers())
_table, _source = _Table(), {}  # type: ignore[var-annotated]


def table() -> dict[Any, Any]:
    """The handlers that are in force in this thread."""
    global _table, _source
    own = own_handlers()
    if not is_in_force():
        return own
    if own != _source or not _table:
        _table, _source = _Table(own | _ours()), dict(own)
    return _table


def without_ours(handlers: Mapping[Any, Any]) -> dict[Any, Any]:
    restored = {op: _built_in.get(op) if h is handle else h for op, h in handlers.items()}
    return {op: handler for op, handler in restored.items() if handler}
