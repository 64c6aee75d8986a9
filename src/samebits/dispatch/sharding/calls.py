"""One op on DTensors: how its operands are split for it, and its results put together.

A rule gives each dimension of each operand a label, as `einsum` does. Dimensions with one label are
cut alike, and one labelled None is gathered. So a rule that says nothing gets whole tensors.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from samebits.dispatch.sharding import layouts, parts
from samebits.dispatch.sharding.layouts import Cuts, Layout
from samebits.dispatch.sharding.peers import Peers
from samebits.ops.define.declare import require
from samebits.primitives.nests import tensors_in

Labels = Sequence[Hashable | None]
Rule = Callable[["Call"], Any]
RULES: dict[str, Rule] = {}

_UNDECLARED_WRITES = ("running_mean", "running_var")  # batch normalisation's


def rule(overloads: str) -> Callable[[Rule], Rule]:
    """Declares the rule of overloads such as "mm sum.dim_IntList", or "samebits::attention"."""

    def declare(function: Rule) -> Rule:
        RULES.update({n if "::" in n else f"aten::{n}": function for n in overloads.split()})
        return function

    return declare


@functools.cache
def _signature(op: Any) -> tuple[dict[str, Any], list[str], list[str]]:
    """The defaults, the names that are given by position, and those that are written."""
    arguments = op._schema.arguments
    written = [
        a.name
        for a in arguments
        if (a.alias_info and a.alias_info.is_write)
        or (a.name in _UNDECLARED_WRITES and "backward" not in op.name())
    ]
    positional = [a.name for a in arguments if not a.kwarg_only]
    return {a.name: a.default_value for a in arguments}, positional, written


class Call:
    def __init__(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], mesh: Any) -> None:
        self.op, self.mesh = op, mesh
        self._defaults, self._positional, self.written = _signature(op)
        self.given = dict(zip(self._positional, args, strict=False), **kwargs)
        self.note = ""
        """What else the ranks must agree on."""

    def __getitem__(self, name: str) -> Any:
        """An argument, or None if the op has no such parameter."""
        return self.given[name] if name in self.given else self._defaults.get(name)

    @property
    def first(self) -> Any:
        return self[self._positional[0]]

    def subject(self) -> str:
        return f"{self.op.name()}({', '.join(map(parts.describe, self.given.values()))}){self.note}"

    def peers(self, mesh_dims: Iterable[int]) -> Peers:
        tensors = tensors_in(list(self.given.values()))

        def check() -> None:
            for x in tensors:
                parts.require_fit(parts.local_of(x), x.shape, parts.layout_of(x))

        return Peers(self.mesh, mesh_dims, self.subject, tensors[0].device, check)

    def arguments(self, /, **changes: Any) -> tuple[list[Any], dict[str, Any]]:
        given = self.given | changes
        count = max((i + 1 for i, name in enumerate(self._positional) if name in given), default=0)
        return [given.pop(name, self._defaults[name]) for name in self._positional[:count]], given

    def run(self, /, **changes: Any) -> Any:
        args, kwargs = self.arguments(**changes)
        return self.op(*args, **kwargs)

    def with_only(self, *names: str) -> "Call":
        """The call for a result that reads no other tensors, which can so stay as they are."""
        given = {k: x for k, x in self.given.items() if k in names or not isinstance(x, Tensor)}
        return Call(self.op, (), given, self.mesh)

    def split(self, /, **labels: Labels | None) -> "Split":
        """Brings the operands into line. A list of tensors has one set of labels for all."""
        return Split(self, labels)

    def locally(self, results: Sequence[Labels] = (), /, **labels: Labels | None) -> Any:
        """Runs the op on each rank's parts, given that no label is summed over."""
        return self.split(**labels).run(results)

    def in_own_order(self, results: Sequence[Labels], /, **labels: Labels | None) -> Any:
        """The same for an op whose result is not always contiguous, since draws follow memory."""
        split = self.split(**labels)
        return split.run(results, split.order_of_result())


def broadcast(x: Any, labels: Labels, shape: Sequence[int]) -> Labels | None:
    """The labels of an operand that broadcasts to `shape`."""
    if not isinstance(x, Tensor):
        return None
    lead = len(shape) - x.ndim
    require(lead >= 0, f"a tensor of shape {list(x.shape)} does not broadcast to {list(shape)}")
    return [None if n == 1 != shape[d] else labels[d] for d, n in enumerate(x.shape, lead)]


def all_but(count: int, *dims: int) -> list[int | None]:
    """Each dimension is its own label, but for those that the op works along."""
    whole = {d % max(count, 1) for d in dims}
    return [None if d in whole else d for d in range(count)]


_Operand = tuple[tuple[Hashable | None, ...], Layout, int, int]
_MOVES, _STAYS, _IS_WRITTEN = range(3)


@functools.lru_cache(maxsize=4096)
def _choose(operands: tuple[_Operand, ...]) -> dict[Hashable, Cuts]:
    """The cuts for each label, among those that the operands have.

    It spares first what is written, then weights, then bytes, and then uses the most ranks.
    """
    options: dict[Hashable, dict[Cuts, None]] = {}
    for labels, layout, _, _ in operands:
        for label, cuts in zip(labels, layout, strict=True):
            if label is not None and cuts:
                prefixes = (cuts[:n] for n in range(len(cuts), -1, -1))
                options.setdefault(label, {}).update(dict.fromkeys(prefixes))

    def cost(chosen: dict[Hashable, Cuts]) -> tuple[float, ...]:
        used = [cut.mesh_dim for cuts in chosen.values() for cut in cuts]
        if len(set(used)) < len(used):
            return (math.inf,)
        sent = [0, 0, 0]
        for labels, old, size, role in operands:
            new = tuple(chosen.get(label, ()) for label in labels)
            gathered = len(layouts.undone(old, new))
            sent[role] += (size + 1) * (gathered + (role == _IS_WRITTEN and old != new))
        return *reversed(sent), -len(used)

    choices = itertools.product(*options.values())
    return min((dict(zip(options, choice, strict=True)) for choice in choices), key=cost)


def _is_weight(x: Tensor) -> bool:
    return isinstance(x if x._base is None else x._base, torch.nn.Parameter)


class Split:
    """A call's operands, cut alike. It gives this rank's part of an argument by name.

    The dimensions with the label `grouped` may differ in size, as heads of queries and of keys do.
    """

    def __init__(
        self, call: Call, labels: Mapping[str, Labels | None], grouped: Hashable | None = None
    ) -> None:
        self.call, self._grouped = call, grouped
        self._sizes: dict[Hashable, int] = {}
        names, self._tensors, operands = [], [], []
        for name, value in call.given.items():
            for x in tensors_in(value):
                own = labels.get(name)
                own = (None,) * x.ndim if own is None else tuple(own)
                self._measure(x, own)
                role = _IS_WRITTEN if name in call.written else _STAYS if _is_weight(x) else _MOVES
                names.append(name)
                self._tensors.append(x)
                operands.append((own, parts.layout_of(x), x.numel() * x.element_size(), role))
        self._cuts = _choose(tuple(operands))
        self._labels = [operand[0] for operand in operands]
        self._layouts = [self.layout(own) for own in self._labels]
        self._locals = parts.read(self._tensors, self._layouts, call.mesh, call.subject)
        self._written = [i for i, name in enumerate(names) if name in call.written]
        found = iter(self._locals)
        self._given = {name: _replaced(call.given[name], found) for name in dict.fromkeys(names)}

    def _measure(self, x: Tensor, labels: Labels) -> None:
        fits = len(labels) == x.ndim and all(
            label is None or self._sizes.setdefault(label, size) == size or label == self._grouped
            for label, size in zip(labels, x.shape, strict=True)
        )
        if not fits:
            raise RuntimeError(f"the shapes do not match in {self.call.subject()}")

    def __getitem__(self, name: str) -> Any:
        return self._given[name] if name in self._given else self.call[name]

    def cuts(self, label: Hashable) -> Cuts:
        return self._cuts.get(label, ())

    def layout(self, labels: Labels) -> Layout:
        return tuple(map(self.cuts, labels))

    def indices(self, label: Hashable) -> Sequence[int]:
        return layouts.indices(self._sizes[label], self.cuts(label))

    def peers(self, *labels: Hashable) -> Peers:
        """The ranks that share these labels' dimensions with this one."""
        return self.call.peers(cut.mesh_dim for label in labels for cut in self.cuts(label))

    def local_result(self, /, **changes: Any) -> Any:
        return self.call.run(**self._given | changes)

    def order_of_result(self) -> list[int] | None:
        """That of the plain op in memory. A shard may be too thin to show it, but miniatures do."""
        tensors = self._tensors
        if self._written or all(
            x.stride() == layouts.dense_strides(x.shape, range(x.ndim)) for x in tensors
        ):
            return None
        small = map(_miniature, tensors, self._labels)
        changes = {name: _replaced(self.call[name], small) for name in self._given}
        try:
            return order_like(tensors_in([self.call.run(**changes)])[0])
        except (RuntimeError, IndexError):  # the op on the parts names what is wrong
            return None

    def wrap(
        self,
        local: Tensor,
        labels: Labels | None,
        order: Sequence[int] | None = None,
        like: str = "",
    ) -> Any:
        """A result as a DTensor. `order` is that of its dimensions in memory.

        Where it is cut it has the sizes of its labels, or else of the argument `like`.
        """
        if local.layout is not torch.strided:
            raise NotImplementedError("a sparse result of DTensors")
        layout = ((),) * local.ndim if labels is None else self.layout(labels)
        if not any(layout):
            local = local if order is None else layouts.arranged(local, order)
            return parts.wrap(local, self.call.mesh, layout, local.shape, local.stride())
        assert labels is not None
        whole = self.call[like].shape if like else [self._sizes.get(label) for label in labels]
        shape: list[Any] = [whole[d] if cuts else local.shape[d] for d, cuts in enumerate(layout)]
        order = range(local.ndim) if order is None else order
        strides = layouts.dense_strides(shape, order)
        return parts.wrap(layouts.arranged(local, order), self.call.mesh, layout, shape, strides)

    def run(
        self, /, results: Sequence[Labels] = (), order: Sequence[int] | None = None, **changes: Any
    ) -> Any:
        """The op on the parts, with labels for each result. The last labels serve all the rest."""
        shapes = [self._locals[i].shape for i in self._written]
        found = self.local_result(**changes)
        originals = {}
        for i, shape in zip(self._written, shapes, strict=True):
            x, local = self._tensors[i], self._locals[i]
            if local.shape != shape and (isinstance(x, DTensor) or any(self._layouts[i])):
                raise NotImplementedError("resizing a DTensor")
            parts.write(x, local, self._layouts[i], self.call.mesh)
            originals[id(local)] = x
        labels = itertools.chain(results, itertools.repeat(results[-1] if results else None))

        def wrapped(x: Any) -> Any:
            if isinstance(x, (list, tuple)):
                return type(x)(map(wrapped, x))
            own = next(labels)
            if not isinstance(x, Tensor) or id(x) in originals:
                return originals.get(id(x), x)
            fits = order is not None and len(order) == x.ndim
            return self.wrap(x, own, order if fits else None)

        return wrapped(found)


def _replaced(value: Any, tensors: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_replaced(item, tensors) for item in value]
    return next(tensors) if isinstance(value, Tensor) else value


def _miniature(x: Tensor, labels: Labels) -> Tensor:
    """Zeros that lie in memory as x does, with at most 2 along each dimension that may be cut."""
    shape = [n if label is None else min(n, 2) for label, n in zip(labels, x.shape, strict=True)]
    held = [n if stride else min(n, 1) for n, stride in zip(shape, x.stride(), strict=True)]
    strides = layouts.dense_strides(held, order_like(x))
    return parts.local_of(x).new_empty_strided(held, strides).zero_().expand(shape)


def order_like(x: Tensor) -> list[int]:
    return layouts.order_of(x.shape, x.stride())


def is_cut(x: Tensor, *dims: int) -> bool:
    layout = parts.layout_of(x)
    return any(layout[d] for d in dims)
