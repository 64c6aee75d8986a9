"""A captured model gives the bits of eager mode, on other inputs too, and needs no samebits."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx

import samebits
from samebits import UnsupportedOpError, fingerprint
from support.inputs.capture import (
    FIXED_SIZES,
    LAYERS,
    NETWORKS,
    RANDOM_LAYERS,
    TOOLS,
    Calling,
    build,
    export,
)
from support.oracles.oracle import assert_same_bits, data
from support.processes.alone import run_python

pytestmark = [pytest.mark.usefixtures("on"), pytest.mark.filterwarnings("ignore")]
slow = pytest.mark.export
aten = torch.ops.aten

_QUICK = "trace", "script", "optimize_for_inference", "functionalize", "make_fx_real", "export"
_COMPILING = "script", "optimize_for_inference", "fx"


def cases():
    for name in NETWORKS | LAYERS | RANDOM_LAYERS:
        for tool in TOOLS:
            is_quick = name in NETWORKS and tool in _QUICK
            is_quick |= (name, tool) == ("convolutional", "decompositions")
            yield pytest.param(name, tool, marks=() if is_quick else slow)


def seeded(model, x):
    torch.manual_seed(1)
    return model(x)


@pytest.mark.parametrize(("name", "tool"), list(cases()))
def test_captured_models_give_the_bits_of_eager_mode(name, tool):
    model, example, x = build(name)
    if isinstance(model, Calling) and tool in _COMPILING:
        pytest.skip("PyTorch cannot compile this model")
    x = x[: len(example)] if tool in FIXED_SIZES else x
    want, captured = seeded(model, x), TOOLS[tool](model, example)
    for grad_mode in (True, False, True):
        with torch.set_grad_enabled(grad_mode):
            assert_same_bits(seeded(captured, x).detach(), want.detach())


def input_gradient(model, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(seeded(model, x).sin().sum(), x)[0]


@slow
@pytest.mark.parametrize("tool", ["trace", "export", "decompositions", "functionalize"])
@pytest.mark.parametrize("name", [*NETWORKS, "clamps", "reductions", "solve", "distances", "lstm"])
def test_captured_models_give_the_gradients_of_eager_mode(name, tool):
    model, example, x = build(name)
    example.requires_grad_()
    assert_same_bits(input_gradient(TOOLS[tool](model, example), x), input_gradient(model, x))


@slow
@pytest.mark.parametrize("mode", ["real", "symbolic"])
@pytest.mark.parametrize(
    "name", [*NETWORKS, *sorted(LAYERS.keys() - {"embedding", "shared_queries"})]
)
def test_a_captured_backward_pass(name, mode):
    model, example, x = build(name)
    x = x[: len(example)] if mode == "real" else x
    weights = dict(model.named_parameters()) | dict(model.named_buffers())

    def gradient(weights, x):
        return input_gradient(lambda x: func.functional_call(model, weights, (x,)), x)

    graph = make_fx(gradient, tracing_mode=mode)(weights, example)
    assert "samebits" not in graph.code
    want = gradient(weights, x)
    assert_same_bits(graph(weights, x).detach(), want)
    with samebits.stock():
        torch.testing.assert_close(graph(weights, x), want, rtol=0, atol=1e-3 * want.abs().max())


def test_a_gradient_that_aten_cannot_spell_is_refused():
    attend = lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)  # noqa: E731
    with pytest.raises(UnsupportedOpError, match="scaled_dot_product_attention with dropout"):
        make_fx(lambda x: input_gradient(attend, x))(data(0, 2, 2, 3, 4))


def test_functionalize_around_and_inside_other_transforms():
    def loss(x):
        x = x.clone()
        x[0].mul_(2)
        return F.scaled_dot_product_attention(x, x, x).square().sum()

    x = data(0, 2, 2, 3, 4)
    want = func.grad(loss)(x)
    assert_same_bits(func.functionalize(func.grad(loss))(x), want)
    assert_same_bits(func.grad(func.functionalize(loss))(x), want)
    assert_same_bits(func.vmap(func.functionalize(loss))(x), func.vmap(loss)(x))


@slow
@pytest.mark.parametrize("strict", [False, True])
def test_a_dynamic_sequence_length(strict):
    model, example, _ = build("transformer")
    sizes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, (example,), dynamic_shapes=(sizes,), strict=strict)
    x = data(0, 3, 11, 8)
    for captured in (program, program.run_decompositions(), program.run_decompositions({})):
        assert_same_bits(captured.module()(x).detach(), model(x).detach())


@slow
def test_branches_keep_the_weights_that_they_close_over():
    def branch(layer, x):
        return torch.cond(x.sum() > 0, lambda x: layer(x).exp(), lambda x: layer(x).sin(), (x,))

    model, x = Calling(branch, torch.nn.Linear(8, 4)), data(0, 3, 8)
    captured = export(model, x).module()
    for weight in (*model.parameters(), *captured.parameters()):
        weight.data = torch.full_like(weight, 0.3)
    assert fingerprint([captured(x), captured(-x)]) == fingerprint([model(x), model(-x)])


@slow
def test_inside_stock_the_decompositions_are_pytorchs():
    program = export(*build("convolutional")[:2])
    with samebits.stock():
        graph = program.run_decompositions().graph
    assert not graph.find_nodes(op="call_function", target=aten.silu.default)
    assert graph.find_nodes(op="call_function", target=aten.sigmoid.default)


_WITHOUT_SAMEBITS = """
import pathlib, sys, torch
sys.modules["samebits"] = None
for file in sorted(pathlib.Path(sys.argv[1]).glob("*.pt*")):
    x, want = torch.load(file.with_name(file.stem.partition("-")[0] + ".values"))
    model = torch.export.load(file).module() if file.suffix == ".pt2" else torch.jit.load(file)
    torch.testing.assert_close(model(x), want, rtol=1e-3, atol=1e-3, msg=file.name)
    print(file.name)
"""


@slow
def test_saved_models_run_without_samebits(tmp_path):
    for name in NETWORKS | LAYERS:
        model, example, x = build(name)
        torch.save((x, model(x)), tmp_path / f"{name}.values")
        torch.jit.trace(model, example).save(tmp_path / f"{name}-traced.pt")
        program = export(model, example)
        torch.export.save(program, tmp_path / f"{name}-exported.pt2")
        if name in NETWORKS:
            torch.export.save(program.run_decompositions(), tmp_path / f"{name}-decomposed.pt2")
            torch.jit.freeze(torch.jit.script(model)).save(tmp_path / f"{name}-frozen.pt")
    result = run_python(_WITHOUT_SAMEBITS, str(tmp_path))
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.split()) == 4 * len(NETWORKS) + 2 * len(LAYERS)


@slow
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "name", [*NETWORKS, "gru_cell", "lstm_cell", "activations", "assignment", "attention_weights"]
)
def test_onnx(name, dynamo):
    import onnxruntime

    model, example, x = build(name)
    file = io.BytesIO()
    if dynamo:
        sizes = ({0: torch.export.Dim.DYNAMIC},)
        program = torch.onnx.export(model, (example,), dynamic_shapes=sizes, dynamo=True)
        file.write(program.model_proto.SerializeToString())
    else:
        options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(model, (example,), file, dynamo=False, **options)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    (got,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    torch.testing.assert_close(torch.from_numpy(got), model(x), rtol=1e-4, atol=1e-4)
