"""Generated kernels do not run with samebits on, and the compilers are unchanged once it is off."""

import importlib.util
import re
import sys
import threading

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import samebits
from samebits import UnsupportedOpError, fingerprint
from samebits.dispatch import switch
from support.inputs.capture import NETWORKS, Calling, build, export
from support.oracles.oracle import assert_same_bits, data
from support.processes.alone import run_alone

pytestmark = pytest.mark.filterwarnings("ignore")
slow = pytest.mark.export


def chain(x):
    return ((x * 1.1).exp().tanh() * x + 1,)


def inputs():
    return data(0, 4099).clamp(-3, 3)


def test_inductor_called_directly_runs_the_ops(on):
    from torch._inductor.compile_fx import compile_fx

    x = inputs()
    for compiler in (torch._inductor.compile, compile_fx, torch._inductor.standalone_compile):
        options = {"dynamic_shapes": "from_example_inputs"} if "alone" in compiler.__name__ else {}
        assert_same_bits(compiler(make_fx(chain)(x), [x], **options)(-x)[0], chain(-x)[0])


def test_compiled_autograd_that_began_earlier_runs_eagerly():
    from torch._dynamo import compiled_autograd

    graphs, x = [], inputs().requires_grad_()
    with compiled_autograd._enable(lambda graph: graphs.append(graph) or graph):
        with samebits.enabled():
            chain(x)[0].sum().backward()
        assert not graphs
        chain(x)[0].sum().backward()
        assert graphs


def runs_only_as_stock(compiled, x, name):
    with samebits.enabled():
        with pytest.raises(UnsupportedOpError, match=name):
            compiled(x)
        with samebits.stock():
            torch.testing.assert_close(compiled(x)[0], chain(x)[0])


@slow
def test_code_that_inductor_compiled_earlier_is_refused():
    x = inputs()
    runs_only_as_stock(torch._inductor.compile(make_fx(chain)(x), [x]), x, "compiled by Inductor")


@slow
def test_a_package_can_be_built_but_is_refused(tmp_path):
    x, path = inputs(), str(tmp_path / "chain.pt2")
    with samebits.enabled():
        torch._inductor.aoti_compile_and_package(export(Calling(chain), x), package_path=path)
    runs_only_as_stock(torch._inductor.aoti_load_package(path), x, "compiled by AOTInductor")


@slow
def test_what_torch_compile_warmed_up_earlier_runs_eagerly():
    x, module = inputs().requires_grad_(), Calling(chain)
    module.compile()
    compiled = [torch.compile(chain), module]
    pending = [function(x)[0].sum() for function in compiled]
    with samebits.enabled():
        assert {fingerprint(function(x)) for function in compiled} == {fingerprint(chain(x))}
        with pytest.raises(UnsupportedOpError, match="compiled by Inductor"):
            pending[0].backward()


def launch_triton():
    import triton
    import triton.language as tl

    def double(pointer):
        tl.store(pointer, tl.load(pointer) * 2)

    double.__globals__["tl"] = tl
    kernel, x = triton.jit(double), torch.ones(1)

    @torch.library.custom_op("tests::doubled", mutates_args=["x"])
    def doubled(x: torch.Tensor) -> None:
        kernel[(1,)](x)

    launch = kernel[(1,)]
    samebits.enable()
    with pytest.raises(UnsupportedOpError, match="triton::double"):
        launch(x)
    with samebits.stock():
        launch(x)
    samebits.allow(doubled)
    doubled(x)
    with pytest.raises(UnsupportedOpError, match="triton::double"):
        launch(x)
    samebits.allow("triton::double")
    launch(x)
    assert x.item() == 8


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_triton_kernels_are_refused_until_allowed():
    run_alone(launch_triton, TRITON_INTERPRET="1")


def what_the_tools_make():
    """Each graph as text, and the bits that it gives."""
    found = []

    def backend(graph, _):
        found.append(graph.code)
        return graph

    def with_breaks(x):
        y = torch.nonzero(x.sum(-1) > 0).shape[0] * x
        return y / y.max().item() + torch.unique(x).sum()

    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    for name in (*NETWORKS, "lstm_cell", "assignment"):
        model, x, _ = build(name)
        traced, program = torch.jit.trace(model, x, check_trace=False), export(model, x)
        graphs = program.module(), program.run_decompositions().module(), make_fx(model)(x)
        # The numbers in the names of nodes depend on what PyTorch has cached.
        found += [re.sub(r"_\d+\b", "", graph.code) for graph in graphs]
        found.append([node.kind() for node in traced.inlined_graph.nodes()])
        compiled = torch.compile(model, backend=backend), torch.compile(model, backend="aot_eager")
        functional = torch.func.functionalize(model)
        found += [fingerprint(f(x)) for f in (*graphs, traced, *compiled, functional)]
    found.append(fingerprint(torch.compile(with_breaks, backend=backend)(x)))
    return found, dict(torch._dynamo.utils.counters["frames"])


def compare_dormant_with_stock():
    want = what_the_tools_make()
    end = threading.Event()
    threading.Thread(target=end.wait, daemon=True).start()
    samebits.enable()
    samebits.disable()
    assert switch.has_kernels() and len(sys._current_frames()) > 1
    got = what_the_tools_make()
    for ours, stocks in zip(got[0], want[0], strict=True):
        assert ours == stocks, f"{ours}\n\n{stocks}"
    assert got[1] == want[1], (got[1], want[1])


@slow
def test_dormant_kernels_change_no_graph():
    run_alone(compare_dormant_with_stock)
