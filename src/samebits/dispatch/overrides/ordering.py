"""Makes the order in which gradients add independent of the compiler that built PyTorch.

Autograd runs its nodes by descending number, and numbers them as they are made. In a C++ expression
`f(x) + g(x)`, GCC for x86 makes g's node first, but Clang, and GCC for Arm, make f's. So where
PyTorch's C++ has built a part of the graph, its nodes swap numbers, into depth-first order.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core.stock import StockKernel, is_active
from samebits.primitives.nests import leaves

# Those whose order differs between builds, as `make test-samples` finds.
_COMPOSITES = """corrcoef cosine_similarity cov diff float_power.Tensor_Tensor
    gradient.array gradient.scalararray gradient.scalarint gradient.scalarrayarray
    gradient.scalarrayint gradient.tensorarray gradient.tensorarrayint kl_div
    margin_ranking_loss poisson_nll_loss trapezoid.dx trapezoid.x trapz.dx trapz.x"""
_UNPACK_DUAL = "aten::_unpack_dual"
COMPOSITES = {_UNPACK_DUAL, *(f"aten::{name}" for name in _COMPOSITES.split())}

next_number = torch._C._autograd._get_sequence_nr
_functorch = torch._C._functorch
_BIRTH = "samebits.number"
_REVERSED = "samebits.reversed"


class _Thread(threading.local):
    def __init__(self) -> None:
        self.dual_start = 0  # the first number in the current level of forward mode
        self.dual_done: set[int] = set()


_thread = _Thread()


def first_number(node: Any) -> int:
    """The number that a node got when it was made."""
    return node.metadata.get(_BIRTH, node._sequence_nr())


def roots(values: Iterable[Any]) -> Iterator[Any]:
    """Each level of torch.func has a graph of its own."""
    for x in leaves(list(values)):
        if isinstance(x, Tensor) and _functorch.is_legacy_batchedtensor(x):
            x = torch._remove_batch_dim(x, 1, 0, 0)  # as `is_grads_batched` is about to
        while isinstance(x, Tensor):
            with contextlib.suppress(RuntimeError):  # some views have none once their base changes
                yield x.grad_fn
            x = _functorch.get_unwrapped(x) if _functorch.is_functorch_wrapped_tensor(x) else None


def _renumber(results: Iterable[Any], start: int, done: set[int]) -> None:
    """Orders the results' nodes from number `start` on, but for those in `done`, which grows."""
    with torch._C.DisableTorchFunction():
        stack = [(root, False) for root in roots(results)]
    end, nodes = next_number(), []
    while stack:
        node, has_inputs_listed = stack.pop()
        if has_inputs_listed:
            nodes.append(node)
        elif node and start <= (number := node._sequence_nr()) < end and number not in done:
            done.add(number)
            stack.append((node, True))
            step = -1 if node.name() == "CatBackward0" and _REVERSED in node.metadata else 1
            stack.extend((earlier, False) for earlier, _ in node.next_functions[::step])
    numbers = [node._sequence_nr() for node in nodes]
    for node, old, new in zip(nodes, numbers, sorted(numbers), strict=True):
        if old != new:
            node.metadata.setdefault(_BIRTH, old)
            node._set_sequence_nr(new)


def fixed(name: str, composite: StockKernel) -> StockKernel:
    """PyTorch's composite, and then the renumbering, if it needs one."""

    def call(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        start = next_number()
        result = composite(keys, args, kwargs)
        if name == _UNPACK_DUAL and is_active():  # the formulas of forward mode made the tangent
            _renumber([result[1]], _thread.dual_start, _thread.dual_done)
        elif next_number() != start and is_active():
            _renumber([result], start, set())
        return result

    return call if name in COMPOSITES else composite


def _mark_columns(gradients: tuple[Tensor | None, ...], _: Any) -> None:
    for node in roots(gradients[:2]):
        if node and node.name() == "TrilBackward0":
            node = node.next_functions[0][0]
        if node:
            node.metadata[_REVERSED] = True


def ormqr(own: StockKernel) -> StockKernel:
    """Its derivative may make a gradient's columns from the last to the first. It then writes them
    one by one, but under a dispatch mode, in torch.func and on a lazy device joins them with `cat`.
    The depth-first order has to be that of the writes.
    """

    def call(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = own(keys, args, kwargs)
        left, transpose = args[3:] + (True, False)[len(args) - 3 :]
        if left == transpose and result.grad_fn and is_active():
            result.grad_fn.register_hook(_mark_columns)
        return result

    return call


def start_dual_level() -> None:
    _thread.dual_start, _thread.dual_done = next_number(), set()


def graph_leaves(outputs: Iterable[Any]) -> Iterator[Tensor]:
    """The tensors to whose `grad` a backward pass from these tensors or edges would add."""
    stack: list[Any] = [y.grad_fn if isinstance(y, Tensor) else y.node for y in outputs]
    seen: set[Any] = {None}
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            stack.extend(earlier for earlier, _ in node.next_functions)
            if node.name() == "torch::autograd::AccumulateGrad":
                yield node.variable


def _accumulated(outputs: Any, inputs: Any) -> Iterator[Tensor | None]:
    """The gradients that `backward` has filled. An input is a tensor or a `GradientEdge`."""
    for x in inputs or graph_leaves(outputs):
        tensor = x if isinstance(x, Tensor) else getattr(x.node, "variable", None)
        if isinstance(tensor, Tensor):
            yield tensor.grad


def renumber_gradients(outputs: Any, inputs: Any, gradients: Any, start: int) -> None:
    """With `create_graph`, the derivative formulas have built a graph since number `start`."""
    _renumber(_accumulated(outputs, inputs) if gradients is None else gradients, start, set())
