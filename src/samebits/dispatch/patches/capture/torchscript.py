"""Makes TorchScript run a graph's ops as they are written."""

import re
import weakref
from collections.abc import Callable
from typing import Any

import torch

from samebits.dispatch.core import capture, refusal
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import Setting, add, original, patch, switch_off
from samebits.errors import UnsupportedOpError

_native: Any = torch._C
_DIVISION = "return torch.reciprocal(b) * a"
_FUNCTIONS = """acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 lgamma log log10
    log1p pow sin sinh tan tanh"""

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
    if graph.findAllNodes("aten::gamma"):
        return "its math.gamma is the C library's: use math.lgamma, or pass the value in"
    return None


def _replace(graph: Any, node: Any, inputs: list[Any], *statements: str) -> None:
    """Puts code in a node's place. It names the inputs a to d, and ends in an expression."""
    types = (
        "Tensor" if x.type().kind() == "TensorType" else x.type().annotation_str for x in inputs
    )
    parameters = ", ".join(map("{}: {}".format, "abcd", types))
    lines = [f"def f({parameters}):", *statements[:-1], f"return {statements[-1]}\n"]
    function = torch.jit.CompilationUnit("\n    ".join(lines)).f
    with graph.insert_point_guard(node):
        (result,) = graph.insertGraph(function.graph, inputs)
    node.output().replaceAllUsesWith(result)
    node.destroy()


def _wide(name: str, value: Any) -> str:
    dtype = "complex128" if value.type().kind() == "ComplexType" else "float64"
    return f"torch.scalar_tensor({name}, dtype=torch.{dtype})"


def _restore_divisions(graph: Any) -> None:
    """TorchScript rounds `number / x` twice. Only the source tells it from a product as written."""
    for node in graph.findAllNodes("aten::mul"):
        reciprocal, number = node.inputsAt(0).node(), node.inputsAt(1)
        if reciprocal.kind() == "aten::reciprocal" and _DIVISION in reciprocal.sourceRange():
            # A 0-dim tensor promotes as a number does, as long as the other has a dimension.
            divisor = "b.to((b.new_empty([0]).reciprocal() * a).dtype).unsqueeze(0)"
            quotient = f"torch.div({_wide('a', number)}, {divisor}).squeeze(0)"
            _replace(graph, node, [number, reciprocal.input()], quotient)


def _round_functions_of_numbers(graph: Any) -> None:
    """The interpreter would ask the C library, as Python's `math` does with samebits off."""
    for name in _FUNCTIONS.split():
        for node in graph.findAllNodes(f"aten::{name}"):
            if [x.type().kind() for x in node.outputs()] in (["FloatType"], ["NumberType"]):
                inputs = list(node.inputs())
                operands = list(map(_wide, "ab", inputs))
                calls = [", ".join(operands)] if name != "log" else operands  # the second is a base
                body = " / ".join(f"float(torch.{name}({call}))" for call in calls)
                _replace(graph, node, inputs, body)


def _store_numbers_once(graph: Any) -> None:
    """`torch.tensor`, which `x[i] = number` calls too, takes floats through the default dtype."""
    for node in (*graph.findAllNodes("aten::tensor"), *graph.findAllNodes("aten::as_tensor")):
        inputs = list(node.inputs())
        kind = re.fullmatch(r"((?:List\[)*)(float|complex)\]*", inputs[0].type().annotation_str)
        if not kind:
            continue
        depth, wide = kind[1].count("["), "float64" if kind[2] == "float" else "complex128"
        loops = [f"{'  ' * i}for a{i + 1} in a{i}:" for i in range(depth)]
        _replace(
            graph,
            node,
            inputs,
            f"y = torch.tensor(a, dtype=b, device=c, requires_grad={'d' if inputs[3:] else False})",
            "if y.dtype != torch.float32 or torch.empty([0]).dtype != torch.float32:",
            f"  exact = torch.empty([y.numel()], dtype=torch.{wide})",
            "  a0, i = a, 0",
            *(f"  {line}" for line in loops),
            f"  {'  ' * depth}exact[i].fill_(a{depth})",
            f"  {'  ' * depth}i += 1",
            "  y = torch.empty_like(y).copy_(exact.view(y.shape)).requires_grad_(y.requires_grad)",
            "y",
        )


def _keep_padding(graph: Any) -> None:
    """Compiled, nn.TransformerEncoder ignores the setting that keeps it from nesting its input."""
    for node in graph.findAllNodes("aten::_nested_tensor_from_mask_left_aligned"):
        if "transformer.py" in node.sourceRange():
            _replace(graph, node, [], "False")
    for node in graph.findAllNodes("aten::_nested_tensor_from_mask"):
        if "transformer.py" in node.sourceRange():
            branch = node.owningBlock().owningNode()
            with graph.insert_point_guard(branch):
                branch.replaceInput(0, graph.insertConstant(False))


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
            _keep_padding(part)
            _store_numbers_once(part)
            _round_functions_of_numbers(part)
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
        values = [*args, *(kwargs.get(p.name, p.default_value) for p in rest)]
        pairs = zip(values, self._parameters, strict=True)  # a number may stand for a list of N
        return [[x] * p.N if p.N and isinstance(x, (int, float)) else x for x, p in pairs]


_copies: weakref.WeakKeyDictionary[Any, _Unoptimised] = weakref.WeakKeyDictionary()


@patch(
    "torch._C:ScriptFunction.__call__",
    "torch._C:ScriptMethod.__call__",
    reason="TorchScript's optimiser changes the ops, and a plan that it has made stays.",
)
def _run_as_written(run: Callable[..., Any], scripted: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A tracer notes the call itself, and has no use for its values.
    if not is_active() or capture.is_tracing() or any(isinstance(x, torch.fx.Proxy) for x in args):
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
    try:
        with torch.jit._fuser.optimized_execution(False):
            return original(_native.ScriptFunction.__call__)(copy.function, *arguments)
    except RuntimeError as error:  # the interpreter keeps only the text of an error
        if refused := re.search(f"{UnsupportedOpError.__name__}: (.*)", str(error)):
            raise UnsupportedOpError(refused[1]) from error
        raise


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
