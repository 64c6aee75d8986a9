"""TorchScript runs the ops that were written, whatever it had made of them before."""

import io
import math
import warnings

import pytest
import torch
from torch import Tensor, nn

import samebits
from samebits import UnsupportedOpError, fingerprint
from support.inputs.capture import build
from support.oracles.oracle import assert_same_bits, data, rounded

if not hasattr(torch.jit, "script"):
    pytest.skip("this PyTorch has no TorchScript", allow_module_level=True)

pytestmark = pytest.mark.filterwarnings("ignore")


def chain(x: Tensor, gain: float = 1.1, shift: int = 1):
    y = (x * gain + x.exp() * 0.3).tanh() * x + shift
    return torch.addmm(y, x, x) + x.sigmoid() * x.sigmoid()


def divisions(x: Tensor):
    return 3 / x, 0.7 / x, x.reciprocal() * 3


def forked(x: Tensor):
    return torch.jit.wait(torch.jit.fork(chain, x))


class Chain(nn.Module):
    def forward(self, x: Tensor, gain: float = 1.1, shift: int = 1):
        return chain(x, gain, shift)


def bits(function, **options):
    x = data(0, 40, 40).clamp(-3, 3).requires_grad_()
    y = function(x, **options)
    return fingerprint([y, torch.autograd.grad(y.sum(), x)])


def test_plans_that_were_made_earlier_are_left_aside_and_kept():
    function, module, fork = (torch.jit.script(x) for x in (chain, Chain(), forked))
    for _ in range(4):
        warm = [bits(scripted) for scripted in (function, module, fork)]
    with samebits.enabled():
        assert {bits(function), bits(module), bits(fork)} == {bits(chain)}
        assert bits(function, shift=2) == bits(module, shift=2) == bits(chain, shift=2)
    assert [bits(scripted) for scripted in (function, module, fork)] == warm
    assert "DifferentiableGraph" in str(function.graph_for(data(0, 40, 40).requires_grad_()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64])
def test_a_number_over_a_tensor_rounds_once(on, dtype):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(divisions), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    x = torch.arange(1, 200).to(dtype)
    for scripted in (torch.jit.script(divisions), loaded):
        for operand in (x, x[6]):
            assert fingerprint(scripted(operand)) == fingerprint(divisions(operand))


def of_numbers(x: float, n: int):
    return math.cosh(x), math.log10(x), math.log(x, n), x**1.5, math.erfc(x), math.atan2(x, n)


def test_functions_of_numbers_are_those_of_eager_mode(on):
    scripted = torch.jit.script(of_numbers)
    for x in data(0, 100, dtype=torch.float64).abs().tolist():
        assert scripted(x, 3) == of_numbers(x, 3)


def of_an_item(x: Tensor):
    return math.cosh(x.item()), x.item() ** 1.5, math.log(x.item())


def test_functions_of_a_tensors_item_are_those_of_eager_mode(on):
    scripted = torch.jit.script(of_an_item)
    for x in data(0, 100, dtype=torch.float64).abs():
        assert scripted(x) == of_an_item(x)


def stored(x: Tensor, v: float):
    x, empty = x.clone(), [v][:0]
    x[0], x[2:] = v, -v
    matrix = torch.tensor([[v, -v], [-v, v]], dtype=x.dtype, requires_grad=x.is_floating_point())
    scalar = torch.as_tensor(v, dtype=x.dtype, device=x.device)
    return x, matrix, scalar, torch.tensor(empty, dtype=x.dtype), torch.tensor(v)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int64])
def test_numbers_are_stored_rounded_once(on, dtype):
    x, scripted = torch.zeros(4, dtype=dtype), torch.jit.script(stored)
    for v in (0.1, 1 + 2.0**-11 + 2.0**-40) if dtype.is_floating_point else (2.0**24 + 1,):
        results, want = scripted(x, v), rounded(v, dtype) if dtype.is_floating_point else v
        assert results[0].tolist() == [want, 0, -want, -want]
        assert fingerprint(results) == fingerprint(stored(x, v))
        assert results[1].requires_grad == dtype.is_floating_point and results[1].is_leaf


def test_bad_arguments_get_pytorchs_errors(on):
    function, x = torch.jit.script(chain), data(0, 4, 4)
    for args, kwargs, message in (
        ((), {}, "missing value for argument 'x'"),
        ((x, 1.0, 1, 1), {}, "expected at most 3 argument"),
        ((x,), {"scale": 2.0}, "Unknown keyword argument 'scale'"),
        ((x, "much"), {}, "Expected a value of type 'float' for argument 'gain"),
    ):
        with pytest.raises(RuntimeError, match=message):
            function(*args, **kwargs)


def test_autocast_around_a_script_follows_our_policy(on):
    model, _, x = build("convolutional")
    scripted = torch.jit.script(model)
    with torch.autocast("cpu"):
        assert_same_bits(scripted(x).detach(), model(x).detach())


@torch.no_grad()
def test_an_encoder_with_a_padded_batch(on):
    encoder = nn.TransformerEncoder(build("transformer")[0][0], 2).eval()
    x, padding = data(0, 3, 5, 8), torch.arange(5) >= torch.tensor([[5], [3], [2]])
    assert_same_bits(torch.jit.script(encoder)(x, None, padding), encoder(x, None, padding))


def casting(x: Tensor):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return x @ x


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, x: Tensor, gain: float, shift: int) -> Tensor:
        pass


class Indirect(nn.Module):
    layer: Layer

    def __init__(self):
        super().__init__()
        self.layer = Chain()

    def forward(self, x: Tensor):
        return self.layer.forward(x, 1.1, 1)


def with_gamma(x: Tensor):
    return x * math.gamma(x.size(0) / 3)


@pytest.mark.parametrize(
    ("source", "cause"), [(casting, "autocast"), (Indirect(), "interface"), (with_gamma, "gamma")]
)
def test_what_cannot_be_run_as_written_is_refused(on, source, cause):
    scripted, x = torch.jit.script(source), data(0, 4, 4)
    with pytest.raises(UnsupportedOpError, match=f"TorchScript's.*{cause}"):
        scripted(x)
    with samebits.stock():
        assert scripted(x).shape == x.shape


def test_a_model_that_was_handed_to_onednn_is_refused():
    model, _, x = build("convolutional")
    optimized = torch.jit.optimize_for_inference(torch.jit.script(model))
    if "mkldnn" not in str(optimized.graph):
        pytest.skip("this build has no oneDNN")
    with samebits.enabled(), pytest.raises(UnsupportedOpError, match="mkldnn"):
        optimized(x)


@pytest.mark.parametrize("name", ["convolutional", "gru_cell", "assignment"])
def test_tracing_gives_no_warnings_of_ours_and_holds_no_python(on, name):
    model, example, x = build(name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        traced = torch.jit.trace(model, example)
    assert not [w for w in caught if "samebits" in w.filename]
    assert not traced.inlined_graph.findAllNodes("prim::PythonOp")
    assert_same_bits(traced(x).detach(), model(x).detach())


def test_a_traced_copy_converts_as_ours_does(on):
    def narrowed(x):
        return torch.empty_like(x, dtype=torch.float16).copy_(x)

    x = torch.tensor([1 + 2.0**-11 + 2.0**-30], dtype=torch.float64)
    _, value = torch.jit._get_trace_graph(narrowed, (x,))
    assert value.item() == torch.jit.trace(narrowed, -x)(x).item() == 1 + 2.0**-10
