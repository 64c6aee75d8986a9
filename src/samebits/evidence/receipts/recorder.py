"""Turns the ops that a process runs into the lines of a receipt."""

import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.dispatch import exemptions
from samebits.dispatch.core import refusal
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.tracing import boundaries, call_sites
from samebits.dispatch.tracing.boundaries import Step
from samebits.dispatch.tracing.watching import (
    Op,
    Role,
    is_plain,
    unwatched,
    watched,
    without_overrides,
)
from samebits.evidence.digests import LEAF
from samebits.evidence.receipts import provenance
from samebits.evidence.receipts.arrays import ArrayTracer
from samebits.evidence.receipts.journal import Journal
from samebits.evidence.receipts.provenance import mixed
from samebits.evidence.receipts.receipt import BATCH, GATHERS, STOCK, UNSEEDED, VARIABLE, Record
from samebits.ops.random import samples
from samebits.primitives.bypass import bypass
from samebits.primitives.nests import leaves, tensors_in

_SHOWN = 8  # shapes, or lines of entry, that one record lists
_TRAIL = 32  # lines of a dataset's code that are told apart
_NUMBERS = (bool, int, float, complex)
_ABOUT_MEMORY = {"device", "pin_memory", "memory_format", "non_blocking", "layout", "generator"}


@dataclasses.dataclass
class _Inputs:
    shapes: str
    details: dict[str, Any]


class _Thread(threading.local):
    loading = 0
    trail: dict[tuple[str, str], Record] | None = None
    has_chance_seed = False
    shuffle = ""  # the draw that last ordered a DataLoader's samples


def _short(identity: bytes) -> str:
    return identity[:8].hex()


@functools.lru_cache(maxsize=4096)
def _shape(dtype: torch.dtype, shape: torch.Size) -> str:
    return f"{str(dtype).removeprefix('torch.')}[{','.join(map(str, shape))}]"


def _shapes(tensors: list[Tensor]) -> list[str]:
    return ["nested" if x.is_nested else _shape(x.dtype, x.shape) for x in tensors]


def _listed(shapes: list[str]) -> str:
    more = [f"+{len(shapes) - _SHOWN}"] if len(shapes) > _SHOWN else []
    return " ".join(shapes[:_SHOWN] + more)


def _inputs(values: Iterable[Any], sparingly: bool = False) -> _Inputs:
    tensors: list[Tensor] = []
    numbers, known = [], []
    foreign: dict[str, list[bytes]] = {}
    for x in leaves(values):
        if isinstance(x, Tensor):
            identity, entered = provenance.read(x, sparingly=sparingly and not tensors)
            tensors.append(x)
            if entered and (entered in foreign or len(foreign) < _SHOWN):
                foreign.setdefault(entered, []).append(identity)
            else:
                known.append(identity)
        elif isinstance(x, (*_NUMBERS, str, torch.dtype)):
            numbers.append(x)
    details: dict[str, Any] = {}
    if numbers:
        details["numbers"] = _short(mixed(numbers))
    if known:
        details["tensors"] = _short(hashlib.sha256(b"".join(known)).digest())
    if foreign:
        details["data"] = {line: _short(mixed(found)) for line, found in foreign.items()}
    return _Inputs(_listed(_shapes(tensors)), details)


def _number(x: complex) -> bytes:
    if isinstance(x, int):
        return b"%d" % x
    return b"".join(b"\xff" * 8 if y != y else struct.pack("<d", y) for y in (x.real, x.imag))


def _results(values: Iterable[Any], are_written: bool = True) -> tuple[str, str]:
    """The shapes of the results and their digest."""
    shapes, total = [], hashlib.sha256()
    for x in leaves(values):
        if isinstance(x, Tensor):
            (shape,), identity = _shapes([x]), provenance.hashed(x)
            if are_written:
                provenance.wrote(x, identity)
        elif isinstance(x, _NUMBERS):
            shape, identity = type(x).__name__, hashlib.sha256(_number(x)).digest()
        else:
            continue
        shapes.append(shape)
        total.update(shape.encode() + identity)
    return _listed(shapes), total.hexdigest()


def _clear(x: Tensor, start: int) -> None:
    """Zeroes new memory, whose old contents would make equal runs differ."""
    storage = x.untyped_storage()
    if storage.nbytes() > start:
        if x.is_cpu:
            ctypes.memset(storage.data_ptr() + start, 0, storage.nbytes() - start)
        else:
            first, end = (size // x.element_size() for size in (start, storage.nbytes()))
            memory = x.data.as_strided((end - first,), (1,), first)  # `data` has its own version
            memory.zero_()


class Recorder:
    """Without `hashing` it writes no ops, but still the notes, with their lines.

    With `marks_stock`, each op that runs outside samebits says so.
    """

    def __init__(
        self, journal: Journal, *, hashing: bool = True, marks_stock: bool = False
    ) -> None:
        self._journal, self._hashing, self._marks_stock = journal, hashing, marks_stock
        self._thread = _Thread()
        self._chance_seed = torch.initial_seed()  # PyTorch's own pick, if it was just imported
        self._has_drawn_unseeded = False
        self._arrays = ArrayTracer(marks_stock=marks_stock)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        self._journal.note(
            "libraries",
            torch=str(torch.__version__),
            numpy=np.__version__,
            threads=str(torch.get_num_threads()),
            vectors=torch.backends.cpu.get_cpu_capability(),
        )
        unsupported = functools.partial(self._note, "unsupported")
        with contextlib.ExitStack() as stack:
            for observers, observer in (
                (exemptions.observers, self._note),
                (refusal.observers, unsupported),
            ):
                observers.append(observer)
                stack.callback(observers.remove, observer)
            if self._hashing:
                stack.enter_context(boundaries.shown_to(self))
            stack.enter_context(watched(self._watch))
            if self._hashing and self._journal.is_root:
                self._arrays.start()
                stack.callback(self._arrays.stop)
            yield

    def write_arrays(self) -> None:
        """Call it at the end, while the program's globals still exist."""
        journal, traced = self._journal, self._arrays.stop()
        if not (self._hashing and journal.is_root):
            return
        if not journal.has_ops():
            for record in traced or self._arrays.global_variables():
                journal.write(record)
            return
        for record in self._arrays.global_variables():
            journal.note(VARIABLE, op=record.digest, at=record.details["at"])

    def _note(self, kind: str, op: str = "") -> None:
        self._journal.note(kind, op=op, at=call_sites.here().line)

    def _watch(self, op: Op, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call_sites.note_nodes()
        role = op.role
        if role is Role.VIEWS or not self._hashing:
            return op.run(keys, args, kwargs)
        if role is Role.COMPUTES or (role is Role.COPIES and _converts(op, args, kwargs)):
            return self._compute(op, keys, args, kwargs)
        size = 0
        if role is Role.RESIZES and is_plain(args[0]):
            with without_overrides():
                size = args[0].untyped_storage().nbytes()
        result = op.run(keys, args, kwargs)
        with without_overrides():
            if role is Role.COPIES:
                provenance.wrote(result, *provenance.read(args[op.ignores_first]))
            elif role is Role.PICKS:
                self._picked(op, args, result)
            elif role is Role.REVEALS:
                if any(map(provenance.is_foreign, tensors_in(args))):
                    self._write(op.family, _inputs(args), *_results([result]))
            elif role is Role.ADOPTS:
                is_from_data = op.family == "aten::lift_fresh" and is_plain(result)
                if is_from_data:
                    self._journal.data_enters()
                provenance.adopted(result, is_shared=is_from_data and provenance.is_numpys(result))
            elif role is Role.EXCHANGES:
                for x in tensors_in((args, kwargs, result)):
                    provenance.received(x)
            elif is_plain(result) and not op.outs:
                _clear(result, size)
                if not size:
                    provenance.wrote(result, b"")
        return result

    def _compute(self, op: Op, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with without_overrides():
            options = [x for k, x in kwargs.items() if k not in _ABOUT_MEMORY and k not in op.outs]
            inputs = _inputs((*args[op.ignores_first :], *options), op.family in GATHERS)
            if op.may_draw:
                given = (x for x in (*args, *kwargs.values()) if isinstance(x, torch.Generator))
                generators = tuple(given) or samples.in_force() or (torch.default_generator,)
                state = _state_of(generators)
        result = op.run(keys, args, kwargs)
        with without_overrides():
            results = op.results(args, kwargs, result)
            tensors = tensors_in(results)
            if tensors and all(x.is_meta for x in tensors):
                return result
            if op.may_draw and (_state_of(generators) != state or _may_have_drawn_on_gpu(tensors)):
                inputs.details["draw"] = self._draw(op, generators[0], state)
            if op.name != op.family:
                inputs.details["name"] = op.name
            self._write(op.family, inputs, *_results(results))
        return result

    def _draw(self, op: Op, generator: torch.Generator, state: bytes) -> str:
        is_unseeded = generator.initial_seed() == self._chance_seed
        if is_unseeded and not self._has_drawn_unseeded:
            self._has_drawn_unseeded = True
            self._note(UNSEEDED, op.name)
        draw = UNSEEDED if is_unseeded else _short(state)
        thread = self._thread
        if thread.loading and thread.trail is None:
            if op.family == "aten::random":  # a seed for the sampler or the workers, if they draw
                thread.has_chance_seed = is_unseeded
            elif is_unseeded or thread.has_chance_seed:
                thread.shuffle = UNSEEDED
            else:
                thread.shuffle = _short(mixed(generator.initial_seed()))
        return draw

    def _picked(self, op: Op, args: tuple[Any, ...], view: Tensor) -> None:
        """No value is read, so the record holds only which part was chosen."""
        x = args[0]
        if x.is_nested or view.is_meta or view.shape == x.shape:
            return
        given: list[Any] = [*args, *(x, 0, None, None, 1)[len(args) :]]
        _, dim, start, _, step = given
        dim %= x.ndim
        choice = mixed(dim, slice(start, None).indices(x.shape[dim])[0], step)
        shapes = _shapes([x, view])
        inputs = _Inputs(shapes[0], {"numbers": _short(choice)})
        self._write(op.family, inputs, shapes[1], choice.hex())

    def _write(self, op: str, inputs: _Inputs, outputs: str, digest: str) -> None:
        if self._arrays.is_on:
            self._arrays.stop()
        site = call_sites.here()
        where = {"at": site.line, "module": site.module, "backward": site.node}
        details = {key: text for key, text in where.items() if text} | inputs.details
        if self._marks_stock and not is_active():
            details |= STOCK
        record = Record(op, inputs.shapes, outputs, digest, details)
        trail = self._thread.trail
        if trail is not None:
            earlier = trail.get((op, site.line))
            if earlier or len(trail) < _TRAIL:
                trail[op, site.line] = _joined(earlier, record) if earlier else record
        elif not self._thread.loading:
            self._journal.write(record)

    # The rest is what `boundaries` asks for.

    def revealed(self, name: str, x: Tensor) -> None:
        with without_overrides():
            if provenance.is_foreign(x):
                self._write(name, _inputs([x]), *_results([x], are_written=False))

    def shared(self, x: Tensor) -> None:
        with without_overrides():
            provenance.adopted(x, is_shared=True)

    def borrowed(self, x: Tensor) -> None:
        # Files of weights are read this way, and those are too large to hash again at each use.
        with without_overrides():
            provenance.adopted(x, is_shared=x.numel() <= LEAF)

    def optimize(self, name: str, step: Step, inputs: Any, parameters: Any, state: Any) -> Any:
        with without_overrides():
            read = _inputs(inputs)
        result = step()
        with without_overrides():
            # The state is twice the parameters' size, and it shows in them.
            outputs, digest = _results(parameters)
            for i, x in enumerate(tensors_in(state)):
                provenance.wrote(x, mixed(digest, i))
            self._write(name, read, outputs, digest)
        return result

    def load(self, step: Step, gives_batch: bool) -> Any:
        thread = self._thread
        if not gives_batch:  # a new pass, perhaps of another loader
            thread.shuffle = ""
        thread.loading += 1
        try:
            batch = step()
        finally:
            thread.loading -= 1
        if gives_batch:
            with unwatched(), without_overrides():
                inputs = _Inputs("", {"draw": thread.shuffle} if thread.shuffle else {})
                self._write(BATCH, inputs, *_results(tensors_in(batch), are_written=False))
        return batch

    def fetch(self, step: Step) -> Any:
        thread = self._thread
        outer, thread.trail = thread.trail, {}
        try:
            batch, trail = step(), thread.trail
        finally:
            thread.trail = outer
        with unwatched(), without_overrides():
            self._journal.trail(_results(tensors_in(batch), False)[1], list(trail.values()))
        return batch

    def seeded_by_chance(self, seed: int) -> None:
        self._chance_seed = seed


def _state_of(generators: tuple[torch.Generator, ...]) -> bytes:
    states = [generator.get_state() for generator in generators]
    with bypass():
        return provenance.hashed(torch.cat(states) if len(states) > 1 else states[0])


def _may_have_drawn_on_gpu(results: list[Tensor]) -> bool:
    """PyTorch's own samplers use the GPU's generator, where ours use the CPU's."""
    return not is_active() and not all(x.is_cpu for x in results)


def _converts(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A plain copy is not recorded: whether one is made depends on the layout and the device."""
    with without_overrides():
        source = args[op.ignores_first]
        if not isinstance(source, Tensor) or op.outs or op.name == "aten::copy":
            return True
        return source.dtype != (
            args[0].dtype if op.ignores_first else kwargs.get("dtype") or source.dtype
        )


def _joined(earlier: Record, later: Record) -> Record:
    """One record for all the runs of an op at one line."""
    details = dict(earlier.details)
    for key in ("numbers", "tensors", "draw"):
        if key in details and details[key] != UNSEEDED:
            details[key] = _short(mixed(details[key], later.details.get(key)))
    if "data" in details:
        found = later.details.get("data", {})
        details["data"] = {k: _short(mixed(v, found.get(k))) for k, v in details["data"].items()}
    return earlier._replace(digest=mixed(earlier.digest, later.digest).hex(), details=details)
