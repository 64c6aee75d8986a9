"""Shows a watcher each op that a program calls, but not the ops nested inside it.

The kernels sit on the Fake dispatch key, which real tensors lack and which each watched thread
includes. It lies below autograd, autocast and torch.func, and above our own kernels. A
TorchDispatchMode would not do: under one, PyTorch's composites take other routes, with other bits.
"""

import contextlib
import enum
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import above_autograd, devices, kernels, schemas, stock
from samebits.dispatch.overrides import via_cpu
from samebits.dispatch.overrides.registration import overriding
from samebits.dispatch.patches import table
from samebits.dispatch.patches.table import Scope, patch
from samebits.primitives.bypass import thread

_KEY = torch._C._dispatch_key_parse("Fake")
# From 2.16 on, PyTorch has a use for that key, and takes other routes in a thread that includes it.
# There a thread includes another free key, whose kernels add ours to the keys of each call.
_IS_RELAYED = torch._C._dispatch_has_backend_fallback(_KEY)
_THREAD_KEY_NAME = "DeferredInit" if _IS_RELAYED else "Fake"
_THREAD_KEY = torch._C._dispatch_key_parse(_THREAD_KEY_NAME)
_KEYS = torch._C.DispatchKeySet(_KEY).add(_THREAD_KEY)
_BELOW = torch._C._dispatch_keyset_full_after(_KEY).remove(torch._C.DispatchKey.PythonDispatcher)
_NUMBERS = frozenset((bool, int, float, complex))
# A subclass is made from the result of one of these, which must not have been a Python object yet.
_UNSEEN = ("aten::detach", "aten::alias")
# These devices' tensors are functionalised, above our key.
_FUNCTIONAL = [getattr(torch._C.DispatchKey, key) for key in devices.FUNCTIONAL]

unwatched = functools.partial(torch._C._ExcludeDispatchKeyGuard, _KEYS)
"""Inside it, this thread's ops are not shown."""

without_overrides = torch._C.DisableTorchFunction
"""Inside it, looking at a tensor runs none of the program's `__torch_function__` code."""


class Role(enum.Enum):
    """What an op does to values."""

    COMPUTES = enum.auto()
    VIEWS = enum.auto()
    PICKS = enum.auto()  # a view of the part that a Python number chooses
    COPIES = enum.auto()  # unless it also converts
    ALLOCATES = enum.auto()
    RESIZES = enum.auto()
    ADOPTS = enum.auto()  # memory that was filled outside PyTorch
    EXCHANGES = enum.auto()  # with other ranks, which may finish after the op has returned
    REVEALS = enum.auto()  # hands values to Python


_ROLES = {
    family: role
    for role, families in {
        Role.VIEWS: "_unsafe_view unsafe_split unsafe_split_with_sizes",
        Role.PICKS: "select slice",
        Role.COPIES: "clone copy _to_copy _lazy_clone _pin_memory lift_fresh_copy",
        Role.ALLOCATES: "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
        Role.RESIZES: "resize resize_as _resize_output",
        Role.ADOPTS: "lift_fresh set from_file",
        Role.REVEALS: "_local_scalar_dense equal",
    }.items()
    for family in families.split()
}
# Results that are partly unwritten, or whose meaning is each backend's own: all from this place on.
_FIRST_SCRATCH = {
    "_ctc_loss": 1,
    "_embedding_bag": 1,
    "_embedding_bag_forward_only": 1,
    "_scaled_dot_product_cudnn_attention": 1,
    "_scaled_dot_product_efficient_attention": 1,
    "_scaled_dot_product_flash_attention": 1,
    "_batch_norm_no_update": 1,
    "_batch_norm_with_update": 3,
    "cudnn_batch_norm": 3,
    "mkldnn_rnn_layer": 3,
    "_cudnn_rnn": 3,
}
_OVERWRITES = (
    "copy fill zero bernoulli cauchy exponential geometric log_normal normal random uniform"
)


class Op:
    """One overload, as far as a watcher has to know it."""

    def __init__(self, name: str) -> None:
        self.name = name.partition(".")[0]
        self._overload = name
        self._schema = schemas.handle(name).schema()
        self._redispatch = stock.Redispatch(name, _BELOW)
        namespace, family = name.partition("::")[0], schemas.family(name)
        self.family = f"{namespace}::{family}"
        self._aten = family if namespace == "aten" else ""

        arguments = self._schema.arguments
        self._written = [
            a.name if a.kwarg_only else i
            for i, a in enumerate(arguments)
            if a.alias_info and a.alias_info.is_write
        ]
        self.outs = frozenset(a.name for a in arguments if a.is_out)
        self.ignores_first = (
            self._aten.endswith("_like")
            or self._aten.startswith("new_")
            or (self._aten in _OVERWRITES.split() and 0 in self._written)
        )
        """Whether the first argument only gives a shape, a dtype or a place to write."""
        self.may_draw = kernels.is_random(name)
        self.role = self._role()
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name.partition("::")[2])
        self._number_positions = [
            i
            for i, a in enumerate(arguments)
            if self._aten and takes_numbers and str(a.type) == "Tensor" and not a.kwarg_only
        ]

    def _role(self) -> Role | None:
        if "c10d" in self.family.partition("::")[0]:
            return Role.EXCHANGES
        if not self._aten:
            return Role.COMPUTES
        if self._aten in _ROLES:
            return _ROLES[self._aten]
        returns = self._schema.returns
        op, _, overload = self._overload.partition(".")
        if torch.Tag.inplace_view in torch._C._get_operation_overload(op, overload)[2]:
            return Role.VIEWS
        if self._written:
            return Role.COMPUTES
        if any(result.alias_info for result in returns):
            return Role.VIEWS
        return Role.COMPUTES if any("Tensor" in str(result.type) for result in returns) else None

    def run(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for i in self._number_positions:
            if type(args[i]) in _NUMBERS:
                # Only a new call takes a number for a tensor. The keys above ours are still off.
                op, _, overload = self._overload.partition(".")
                with without_overrides():
                    return _entry_point(op, overload)(*args, **kwargs)
        return self._redispatch.call(keys, args, kwargs)

    def results(self, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> list[Any]:
        """What the call wrote, and then what else it returned."""
        results = [kwargs.get(p) if isinstance(p, str) else args[p] for p in self._written]
        if self._aten == "native_batch_norm" and args[5]:  # its schema does not admit these
            results += args[3:5]
        returns = self._schema.returns
        values = (returned,) if len(returns) == 1 else returned or ()
        kept = zip(returns[: _FIRST_SCRATCH.get(self._aten)], values, strict=False)
        return results + [value for result, value in kept if not result.alias_info]


class _FunctionalOp(Op):
    """The op as called on a lazy device, before PyTorch turns its views and writes into copies."""

    def __init__(self, name: str, own: stock.StockKernel) -> None:
        super().__init__(name)
        self._own = own

    def run(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Only within a new call, which comes back here, does a kernel take a number for a tensor.
        is_new, _thread.is_in_new_call = _thread.is_in_new_call, False
        if is_new or not any(type(args[i]) in _NUMBERS for i in self._number_positions):
            is_hidden = torch._C._dispatch_tls_is_dispatch_key_excluded(_KEY)
            return self._own(keys.remove(_KEY) if is_hidden else keys, args, kwargs)
        _thread.is_in_new_call = True
        try:
            return super().run(keys, args, kwargs)
        finally:
            _thread.is_in_new_call = False


@functools.cache
def _entry_point(op: str, overload: str) -> Any:
    return torch._C._get_operation_overload(op, overload)[0]


Watcher = Callable[[Op, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Gets an op, the dispatch keys and the arguments, and gives the result of `Op.run` on them."""


class _Thread(threading.local):
    is_pythons = False
    is_in_new_call = False


_thread = _Thread()


def is_watched() -> bool:
    """Whether an op called now, by Python code, would be shown."""
    return _is_the_programs() and not torch._C._dispatch_tls_is_dispatch_key_excluded(_KEY)


def _is_the_programs() -> bool:
    # PyTorch's own threads inherit the key: autograd's work for the program, gloo's do not.
    return not thread.is_bypassed() and (
        _thread.is_pythons or torch._C._current_graph_task_id() != -1
    )


def _watch_this_thread(on: bool = True) -> None:
    _thread.is_pythons = on
    torch._C._dispatch_tls_set_dispatch_key_included(_THREAD_KEY, on)


def _is_functional(keys: Any) -> bool:
    return any(map(keys.has, _FUNCTIONAL))


def _kernel(name: str, watcher: Watcher) -> kernels.Kernel:
    op: Op | None = None

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal op
        if op is None:
            op = Op(name)
        with unwatched():
            if op.role and _is_the_programs() and not _is_functional(keys):
                return watcher(op, keys, args, kwargs)
            return op.run(keys, args, kwargs)

    return kernel


def _relay(name: str) -> kernels.Kernel:
    op, _, overload = name.partition(".")
    below = torch._C._dispatch_keyset_full_after(_THREAD_KEY).remove(
        torch._C.DispatchKey.PythonDispatcher
    )
    redispatch = stock.Redispatch(name, below).call
    takes_numbers = torch._C._should_allow_numbers_as_tensors(op.removeprefix("aten::"))
    positions = stock.tensor_positions(name) if takes_numbers else []

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not any(type(args[i]) in _NUMBERS for i in positions):
            return redispatch(keys.add(_KEY), args, kwargs)
        # Only a new call takes a number for a tensor. Such arithmetic has one route.
        with (
            torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_THREAD_KEY)),
            torch._C._IncludeDispatchKeyGuard(_KEY),
            without_overrides(),
        ):
            return _entry_point(op, overload)(*args, **kwargs)

    return kernel


def _functional_kernel(name: str, watcher: Watcher) -> kernels.Kernel:
    op = _FunctionalOp(name, stock.displaced(name, "Functionalize"))

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (keys.has(_KEY) and _is_functional(keys)):
            return op.run(keys, args, kwargs)
        with unwatched():
            if op.role and _is_the_programs():
                return watcher(op, keys, args, kwargs)
            return op.run(keys, args, kwargs)

    return kernel


@patch(
    "torch:Tensor.__new__",
    reason="`Subclass([1.0])` would fail once the op that makes it has shown it to Python.",
    scope=Scope.WATCHING,
)
def _construct(new: Any, cls: type[Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    x = new(Tensor, *args, **kwargs)
    with without_overrides():
        return x if cls is Tensor else x.as_subclass(cls)


@patch("threading:Thread._bootstrap_inner", reason="New threads are watched.", scope=Scope.WATCHING)
def _in_new_thread(bootstrap: Any, started: threading.Thread) -> None:
    _watch_this_thread()
    bootstrap(started)


_on_new_op: list[Callable[[str], None]] = []


@patch("torch._ops:_get_packet", reason="New ops are watched.", scope=Scope.WATCHING)
def _after_lookup(lookup: Any, name: str, module: str) -> Any:
    packet, overloads = lookup(name, module)
    for overload in overloads if packet is not None else ():
        for register in _on_new_op:
            register(f"{name}.{overload}".removesuffix("."))
    return packet, overloads


_on_new_device: list[Callable[[], None]] = []


@patch(
    "torch:_register_device_module",
    "torch._C:_lazy_ts_backend._init",
    reason="A new device's ops are watched.",
    scope=Scope.WATCHING,
)
def _after_new_device(register: Any, *args: Any, **kwargs: Any) -> None:
    register(*args, **kwargs)
    for watch in _on_new_device:
        watch()


@contextlib.contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Watches this thread, and those that start from now on."""
    libraries: dict[str, Any] = {"_": schemas.new_library("_")}
    registered: set[str] = set()
    skipped: set[str] = set()

    def register(name: str) -> None:
        namespace, _, op = name.partition("::")
        if name in registered or name in skipped:
            return
        with contextlib.suppress(RuntimeError):  # no schema yet, or only TorchScript has the op
            schemas.handle(name)
            is_unseen = name in _UNSEEN or namespace in ("prim", "prims", "profiler")
            if namespace not in libraries:
                libraries[namespace] = schemas.new_library(namespace)
            if not (is_unseen or schemas.is_composite(name)):
                registered.add(name)
                libraries[namespace].impl(op, "Fake", _kernel(name, watcher), True)
                if _IS_RELAYED:
                    libraries[namespace].impl(op, _THREAD_KEY_NAME, _relay(name), True)
            elif _IS_RELAYED:  # PyTorch's fallback is for fake tensors
                skipped.add(name)
                libraries[namespace].impl(op, "Fake", torch.library.fallthrough_kernel, False)

    functional: set[str] = set()

    def register_functional() -> None:
        if any(key.name in via_cpu.present() for key in _FUNCTIONAL):
            with overriding():
                for name in sorted(registered - functional):
                    namespace, _, op = name.partition("::")
                    kernel = _functional_kernel(name, watcher)
                    libraries[namespace].impl(op, "Functionalize", kernel, True)
                    functional.add(name)

    _on_new_op.append(register)
    _on_new_device.append(register_functional)
    try:
        libraries["_"].fallback(_THREAD_KEY_NAME, torch.library.fallthrough_kernel, False)
        for name in schemas.all_names():
            register(name)
        register_functional()
        above_autograd.shortcuts_allowed = False
        table.apply(Scope.WATCHING)
        _watch_this_thread()
        yield
    finally:
        _watch_this_thread(False)
        table.restore(Scope.WATCHING)
        above_autograd.shortcuts_allowed = True
        _on_new_op.remove(register)
        _on_new_device.remove(register_functional)
        for library in libraries.values():
            library.reset()


def dense_parts(x: Tensor) -> list[Tensor]:
    """The plain strided tensors that hold the values of a tensor of any kind."""
    if is_plain(x):
        return [x]
    if hasattr(x, "__tensor_flatten__"):
        inner = [getattr(x, name) for name in x.__tensor_flatten__()[0]]
        return [part for y in inner if isinstance(y, Tensor) for part in dense_parts(y)]
    if x.is_meta or x._is_zerotensor() or _has_python_dispatch(x):
        return []
    if x.is_nested:
        return list(x.unbind())
    if x.is_quantized:
        return [x.int_repr()]
    if x.is_mkldnn:
        return [x.to_dense()]
    if x.layout is torch.sparse_coo:
        return [x._indices(), x._values()]
    if x.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [x.crow_indices(), x.col_indices(), x.values()]
    if x.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [x.ccol_indices(), x.row_indices(), x.values()]
    return dense_parts(torch._C._functorch.get_unwrapped(x)) if _is_transformed(x) else []


_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor
_plain: dict[int, bool] = {}


def _has_python_dispatch(x: Tensor) -> bool:
    return torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python)


def is_plain(x: Tensor) -> bool:
    """Whether a tensor is a strided view of memory that holds its values."""
    raw = torch._C._dispatch_keys(x).raw_repr()
    plain = _plain.get(raw)
    if plain is None:
        plain = _plain[raw] = x.layout is torch.strided and not (
            x.is_meta
            or x.is_nested
            or x.is_quantized
            or x._is_zerotensor()
            or _has_python_dispatch(x)
            or _is_transformed(x)
            or (torch._is_functional_tensor(x) and x.device.type not in ("lazy", "xla"))
        )
    return plain
