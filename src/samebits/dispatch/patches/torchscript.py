"""Makes TorchScript run a graph's ops as they are written."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from samebits.dispatch.core import capture, refusal
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import Setting, add, original, patch, switch_off

_native: Any = torch._C

# These are for the graphs that C++ runs by itself, such as some derivatives of forward mode.
add(
    Setting(
        "torch._C:_jit_set_profiling_mode",
        "From its second call on, TorchScript would swap in derivative formulas of its own.",
        lambda native: native._jit_set_profiling_mode(False),
        lambda native, mode: native._jit_set_profiling_mode(mode),
    )
)

for _getter, _setter in (
    ("_jit_texpr_fuser_enabled", "_jit_set_texpr_fuser_enabled"),
    ("_jit_can_fuse_on_cpu", "_jit_override_can_fuse_on_cpu"),
    ("_jit_can_fuse_on_gpu", "_jit_override_can_fuse_on_gpu"),
):
    switch_off(
        f"torch._C:{_setter}", _getter, reason="TorchScript's fusers emit their own kernels."
    )


@patch(
    "torch.jit._builtins:_find_builtin",
    "torch._jit_internal:createResolutionCallbackFromClosure",
    reason="The compiler knows an op by its identity, and reads names from a function's globals.",
)
def _past_our_wrapper(look_up: Any, function: Any) -> Any:
    return look_up(original(function))


def _with_forks(graph: Any) -> list[Any]:
    forked = [fork.g("Subgraph") for fork in graph.findAllNodes("prim::fork")]
    return [graph, *(inner for subgraph in forked for inner in _with_forks(subgraph))]


def _obstacle(graph: Any) -> str | None:
    """Why the graph would not give the bits of eager mode."""
    if any("autocast_mode" in str(n.input().type()) for n in graph.findAllNodes("prim::Enter")):
        return "TorchScript has an autocast policy of its own: enter autocast outside it"
    callees = (node.inputsAt(0).type() for node in graph.findAllNodes("prim::CallMethod"))
    if any(callee.kind() == "InterfaceType" for callee in callees):
        return "a call through an interface may reach an optimised graph: freeze the module"
    return None


_THEIR_DIVISION = "return torch.reciprocal(b) * a"
# TorchScript takes no number for a tensor. A 0-dim one is alike, unless x is too.
_OUR_DIVISION = """
def divide(number: {}, x: Tensor):
    dtype = (x.new_empty([0]).reciprocal() * number).dtype
    wide = torch.scalar_tensor(number, dtype=torch.{})
    return torch.div(wide, x.to(dtype).unsqueeze(0)).squeeze(0)
"""


def _restore_divisions(graph: Any) -> None:
    """TorchScript rounds `number / x` twice. Only the source tells it from a product as written."""
    for node in graph.findAllNodes("aten::mul"):
        reciprocal, number = node.inputsAt(0).node(), node.inputsAt(1)
        if reciprocal.kind() == "aten::reciprocal" and _THEIR_DIVISION in reciprocal.sourceRange():
            kind = str(number.type())
            source = _OUR_DIVISION.format(kind, "complex128" if kind == "complex" else "float64")
            division = torch.jit.CompilationUnit(source).divide.graph
            with graph.insert_point_guard(node):
                (quotient,) = graph.insertGraph(division, [number, reciprocal.input()])
            node.output().replaceAllUsesWith(quotient)
            node.destroy()


class _Unoptimised:
    """A copy of a function or method. The original keeps the plan that it made on its first runs,
    with fused kernels, derivative formulas of its own, and `addmm` taken apart.
    """

    def __init__(self, scripted: Any) -> None:
        with _native._DisableAutocast():  # or callees would be inlined with TorchScript's casts
            graph = scripted.inlined_graph
        graphs = _with_forks(graph)
        for part in graphs:
            _restore_divisions(part)
        self.obstacle = next(filter(None, map(_obstacle, graphs)), None)
        self.function = _native._create_function_from_graph(scripted.name, graph)
        self._parameters = scripted.schema.arguments

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
        """All arguments in order, since the copy has no defaults. None if they do not fit."""
        rest = self._parameters[len(args) :]
        if len(args) > len(self._parameters) or kwargs.keys() - {p.name for p in rest}:
            return None
        if not all(p.name in kwargs or p.has_default_value() for p in rest):
            return None
        return [*args, *(kwargs.get(p.name, p.default_value) for p in rest)]


_copies: weakref.WeakKeyDictionary[Any, _Unoptimised] = weakref.WeakKeyDictionary()


@patch(
    "torch._C:ScriptFunction.__call__",
    "torch._C:ScriptMethod.__call__",
    reason="TorchScript's optimiser changes the ops, and a plan that it has made stays.",
)
def _run_as_written(run: Callable[..., Any], scripted: Any, /, *args: Any, **kwargs: Any) -> Any:
    # The tracer notes the call itself, and has no use for its values.
    if not is_active() or capture.is_tracing():
        return run(scripted, *args, **kwargs)
    owner = (scripted.owner,) if isinstance(scripted, _native.ScriptMethod) else ()
    if scripted not in _copies:
        try:
            scripted.graph  # noqa: B018
        except RuntimeError:  # a method of a class in C++
            return run(scripted, *args, **kwargs)
        _copies[scripted] = _Unoptimised(scripted)
    copy = _copies[scripted]
    if copy.obstacle:
        refusal.refuse(f"TorchScript's {scripted.name}()", (), copy.obstacle)
    arguments = copy.bind((*owner, *args), kwargs)
    if arguments is None or copy.obstacle:
        return run(scripted, *args, **kwargs)
    with torch.jit._fuser.optimized_execution(False):
        return original(_native.ScriptFunction.__call__)(copy.function, *arguments)


@patch(
    "torch._C:_jit_pass_optimize_frozen_graph",
    reason="Freezing would fold a normalisation, a sum or a product into the weights before it.",
)
def _freeze(optimize: Any, graph: Any, optimize_numerics: bool = True) -> None:
    if not is_active():
        optimize(graph, optimize_numerics)


@patch(
    "torch._C:_jit_pass_optimize_for_inference",
    reason="It would hand layers to oneDNN or cuDNN, and take `linear` apart.",
)
def _optimize_for_inference(optimize: Any, *args: Any, **kwargs: Any) -> None:
    if not is_active():
        optimize(*args, **kwargs)
