"""The ops of torch.distributed: reductions are exact, and what only moves data is PyTorch's."""

import contextlib
import datetime
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samebits import contract
from samebits.dispatch.core import devices, refusal, schemas, stock
from samebits.dispatch.core.kernels import Kernel
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.overrides import background
from samebits.errors import UnsupportedOpError
from samebits.ops.define.declare import require
from samebits.ops.sparse.structure import coalesce
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.exchange import COMBINATIONS, Combine, Exchange
from samebits.primitives.nests import leaves, tensors_in
from samebits.primitives.via_cpu.mirror import Mirror


def _names(namespace: str, names: str) -> set[str]:
    return {f"{namespace}::{name}" for name in names.split()}


UNTOUCHED = (
    _names("c10d", "send recv_ recv_any_source_ check_for_nan")
    # The rest only copy, or call the ops of c10d.
    | _names("fsdp", "all_gather_copy_in chunk_cat copy_ split_with_sizes_copy")
    | _names("_dtensor", "mesh_get_process_group shard_dim_alltoall")
    | _names("_c10d_functional_autograd", "all_gather_into_tensor all_to_all_single")
    | _names(
        "_c10d_functional",
        """all_gather_into_tensor all_gather_into_tensor_coalesced all_gather_into_tensor_out
        all_to_all_single batch_p2p_ops broadcast broadcast_ irecv isend wait_tensor
        _wrap_tensor_autograd""",
    )
)
_MOVING = _names(
    "c10d",
    """_allgather_base_ allgather_ allgather_coalesced_ allgather_into_tensor_coalesced_ alltoall_
    alltoall_base_ barrier broadcast_ gather_ monitored_barrier_ scatter_""",
)
_FUNCTIONAL = _names("_c10d_functional_autograd", "reduce_scatter_tensor") | _names(
    "_c10d_functional",
    """all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_ reduce_scatter_tensor
    reduce_scatter_tensor_coalesced reduce_scatter_tensor_out""",
)

Step = Callable[[Exchange, Combine], None]
"""Reduces one tensor. It is made, and its arguments are checked, before anything is sent."""


def _vector(x: Tensor) -> Tensor:
    """The elements in logical order: a view, if they lie so in memory."""
    x = x.resolve_conj().resolve_neg().contiguous()
    return (torch.view_as_real(x) if x.is_complex() else x).view(-1)


def _store(x: Tensor, vector: Tensor) -> None:
    if vector.data_ptr() != x.data_ptr():
        values = torch.view_as_complex(vector.view(-1, 2)) if x.is_complex() else vector
        x.data.copy_(values.view(x.shape))


def _all_reduce(x: Tensor, root: int | None = None) -> Step:
    def step(exchange: Exchange, combine: Combine) -> None:
        vector = _vector(x.data)
        exchange.reduce(vector, combine, root)
        _store(x, vector)

    return step


def _sparse_all_reduce(x: Tensor) -> Step:
    """Every rank gets all entries, as in gloo, and adds up those with one index exactly."""

    def step(exchange: Exchange, combine: Combine) -> None:
        (counts,) = exchange.gather_numbers(x._nnz())
        indices = exchange.gather(x._indices().T.contiguous(), counts).T
        values = exchange.gather(x._values().contiguous(), counts)
        entries = torch.sparse_coo_tensor(indices, values, x.shape, check_invariants=False)
        x.copy_(coalesce(entries))

    return step


def _reduce_scatter(out: Tensor, inputs: Tensor | Sequence[Tensor], group: Any) -> Step:
    size, whole = group.size(), isinstance(inputs, Tensor)
    sources = [inputs] if isinstance(inputs, Tensor) else inputs
    require(all(x.dtype is out.dtype for x in sources), "reduce_scatter: the dtypes must be equal")
    require(
        sources[0].numel() == size * out.numel()
        if whole
        else len(sources) == size and sources[group.rank()].numel() == out.numel(),
        f"reduce_scatter: expected {size} inputs, one for each rank and of its output's size",
    )

    def step(exchange: Exchange, combine: Combine) -> None:
        vector, parts = _vector(out.data), [_vector(x.data) for x in sources]
        memory = vector.untyped_storage().data_ptr()
        if any(x.untyped_storage().data_ptr() == memory for x in parts):
            vector = torch.empty_like(vector)
        rows = parts[0].view(size, len(vector)).unbind() if whole else parts
        exchange.reduce_scatter(vector, rows, combine)
        _store(out, vector)

    return step


def _single(tensors: list[Any]) -> Any:
    if len(tensors) != 1:
        raise NotImplementedError("several tensors for each rank")
    return tensors[0]


def _plan_all_reduce(tensors: list[Tensor], *_: Any) -> list[Step]:
    x = _single(tensors)
    return [_sparse_all_reduce(x) if x.is_sparse else _all_reduce(x)]


def _plan_reduce(tensors: list[Tensor], group: Any, op: Any, root: int, *_: Any) -> list[Step]:
    require(0 <= root < group.size(), f"reduce: invalid root rank: {root}")
    return [_all_reduce(_single(tensors), root)]


_PLANS: dict[str, Callable[..., list[Step]]] = {
    "c10d::allreduce_": _plan_all_reduce,
    "c10d::allreduce_coalesced_": lambda tensors, *_: [_all_reduce(x) for x in tensors],
    "c10d::reduce_": _plan_reduce,
    "c10d::_reduce_scatter_base_": lambda out, x, group, *_: [_reduce_scatter(out, x, group)],
    "c10d::reduce_scatter_": lambda outs, lists, group, *_: [
        _reduce_scatter(_single(outs), _single(lists), group)
    ],
    "c10d::reduce_scatter_tensor_coalesced_": lambda outs, inputs, group, *_: [
        _reduce_scatter(out, x, group) for out, x in zip(outs, inputs, strict=True)
    ],
}


def require_one_contract(exchange: Exchange) -> None:
    """The first thing that ranks say to each other, so its form is the same in every version."""
    (versions,) = exchange.gather_numbers(contract.CONTRACT_VERSION)
    if len(set(versions)) > 1:
        found = ", ".join(f"rank {versions.index(v)} has {v}" for v in dict.fromkeys(versions))
        raise RuntimeError(
            f"The ranks have different samebits contract versions, and so other bits: {found}. "
            "Install the same release of samebits on all of them."
        )


def carried_by(group: Any) -> set[str]:
    """The types of device that a group sends from. Gloo would itself copy from a GPU to the CPU."""
    kinds = {d.type for d in group._device_types if group._get_backend(d).name() != "gloo"}
    return kinds | {d.type for d in group._device_types if d.type == "cpu"} or {"cpu"}


class _Coalescing(threading.local):
    depth = 0


_coalescing = _Coalescing()


def count_coalescing(step: int) -> None:
    _coalescing.depth = max(_coalescing.depth + step, 0)


class _Forbidden(threading.local):
    reason = ""


_forbidden = _Forbidden()


@contextlib.contextmanager
def forbidden(reason: str) -> Iterator[None]:
    """For work that only some ranks do, in which a collective would wait for the others."""
    outer, _forbidden.reason = _forbidden.reason, reason
    try:
        yield
    finally:
        _forbidden.reason = outer


def _name_of(op: Any) -> str:
    if not hasattr(op, "op"):
        raise NotImplementedError("this PyTorch does not tell a kernel its ReduceOp")
    return dist.ReduceOp.RedOpType(op.op()).name


class _Collective:
    def __init__(self, name: str) -> None:
        self.name, self.stock = name, stock.below(name)
        self.plan = _PLANS.get(name)
        schema = schemas.handle(name).schema()
        self.parameters = [argument.name for argument in schema.arguments]
        self.returns_outputs = len(schema.returns) == 2

    def kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.parameters, args, strict=False))
        group = dist.ProcessGroup.unbox(named["process_group"])
        if _forbidden.reason:
            raise UnsupportedOpError(f"{self.name} {_forbidden.reason}")
        if self.plan and is_active() and refusal.touches_floats(args):
            try:
                op = _name_of(named["reduce_op"])
                self.check(op, args)
                steps = self.steps([group if x is named["process_group"] else x for x in args])
            except NotImplementedError as error:
                refusal.refuse(self.name, args, str(error))
            else:
                outputs = list(leaves(args[:1]))
                job = functools.partial(_run, steps, op, group, named.get("timeout", -1), outputs)
                queue, gpus = background.queue_of(group), {x.device for x in outputs if x.is_cuda}
                work = queue.run(job, in_background=named.get("async_op", True), gpus=gpus)
                return (args[0], work) if self.returns_outputs else work
        background.drain(group)
        return self.stock(keys, args, kwargs)

    def steps(self, args: list[Any]) -> list[Step]:
        """A device without kernels of ours has its tensors reduced on the CPU."""
        assert self.plan
        carried = [x for x in tensors_in(args) if x.device.type not in devices.SUPPORTED]
        if not carried:
            return self.plan(*args)
        with bypass(), torch.no_grad():
            mirror = Mirror(carried)

        def store(*_: Any) -> None:
            for x in tensors_in(args[0]):
                mirror.store(x)

        return [*self.plan(*tree_map_only(Tensor, mirror.__getitem__, args)), store]

    def check(self, op: str, args: tuple[Any, ...]) -> None:
        if _coalescing.depth:
            raise NotImplementedError("the group is holding back its calls to start them together")
        if op not in COMBINATIONS:
            raise NotImplementedError(f"ReduceOp.{op}")
        for x in leaves(args[: self.parameters.index("process_group")]):
            if x.is_meta or x.is_nested:
                raise NotImplementedError
            if x.dtype.to_real() not in FLOATS:
                raise NotImplementedError
            is_sparse_sum = x.is_sparse and op == "SUM" and self.plan is _plan_all_reduce
            if not (x.layout is torch.strided or is_sparse_sum) or (
                x.is_complex() and op[0] == "M"
            ):
                raise NotImplementedError(f"ReduceOp.{op}")


def _run(
    steps: list[Step], op: str, group: Any, milliseconds: int, outputs: list[Tensor]
) -> list[Tensor]:
    timeout = datetime.timedelta(milliseconds=milliseconds) if milliseconds >= 0 else None
    device = next((x.device for x in outputs if not x.is_cpu), None)
    exchange = Exchange(group, timeout, carried_by(group), device)
    queue = background.queue_of(group)
    with bypass(), torch.inference_mode(any(x.is_inference() for x in outputs)), torch.no_grad():
        if not queue.has_greeted:
            require_one_contract(exchange)
            queue.has_greeted = True
        for step in steps:
            step(exchange, COMBINATIONS[op])
    return outputs


def kernel_of(name: str) -> Kernel | None:
    """The kernel for an op of torch.distributed that needs one."""
    if name in _FUNCTIONAL:
        below = stock.below(name)
        return lambda keys, /, *args, **kwargs: background.blocking(below, keys, args, kwargs)
    return _Collective(name).kernel if name in _PLANS or name in _MOVING else None
