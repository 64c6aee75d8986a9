import contextlib
import inspect

import numpy as np
import pytest
import torch
from torch.optim import adam as adam_function
from torch.overrides import TorchFunctionMode

import samebits
from samebits.dispatch.patches.optim import one_pass, optimizers
from support.oracles.oracle import BF16, F32, F64, assert_same_bits, data, scattered

pytestmark = pytest.mark.usefixtures("on")

OPTIMIZERS = [
    (torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
    (torch.optim.Adam, {"weight_decay": 0.1}),
    (torch.optim.Adam, {"amsgrad": True, "maximize": True}),
    (torch.optim.AdamW, {}),
    (torch.optim.Adamax, {}),
    (torch.optim.NAdam, {}),
    (torch.optim.RAdam, {}),
    (torch.optim.ASGD, {}),
    (torch.optim.Adadelta, {}),
    (torch.optim.Adagrad, {}),
    (torch.optim.Adafactor, {}),
    (torch.optim.RMSprop, {"centered": True, "momentum": 0.5}),
    (torch.optim.Rprop, {}),
]


def train(kind, dtype=F32, **options):
    params = [torch.nn.Parameter(data(i, *s, dtype=dtype)) for i, s in enumerate([(7, 9), (33,)])]
    optimizer = kind(params, **options)
    for step in range(7):
        for p in params:
            p.grad = data(step + 10, *p.shape, dtype=dtype, spread=6)
        optimizer.step()
    return params, optimizer


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
def test_every_route_gives_the_same_bits(kind, options, dtype):
    routes = [{"foreach": False}, {"foreach": True}]
    if "fused" in inspect.signature(kind).parameters:
        routes.append({"fused": True})
    assert len({samebits.fingerprint(train(kind, dtype, **options, **r)) for r in routes}) == 1


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
def test_steps_are_close_to_stock(kind, options):
    with samebits.stock():
        want, _ = train(kind, **options)
    torch.testing.assert_close(train(kind, **options)[0], want)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("decay", [(0, False), (0.3, False), (0.3, True), (1, False)])
@pytest.mark.parametrize(("beta1", "maximize"), [(0.9, False), (0.0, True), (0.3, False)])
def test_adam_in_one_pass_is_pytorchs_sequence_of_ops(dtype, decay, beta1, maximize):
    options = {"weight_decay": decay[0], "decoupled_weight_decay": decay[1], "maximize": maximize}
    options |= {"beta1": beta1, "beta2": 0.99, "lr": 0.01, "eps": 1e-8, "amsgrad": False}
    options |= {"grad_scale": None, "found_inf": None, "has_complex": False}
    options |= {"capturable": False, "differentiable": False}
    patched = inspect.getmodule(adam_function.adam)._single_tensor_adam
    states = []
    for single in (patched, patched.__wrapped__):
        param = scattered(data(0, 5, 301, dtype=dtype))
        mean, square, count = torch.zeros_like(param), torch.zeros_like(param), torch.tensor(0.0)
        for step in range(5):
            grad = data(step, 5, 301, dtype=dtype, spread=90)
            single([param], [grad], [mean], [square], [], [count], **options)
        assert param._version >= 5
        states.append([param, mean, square, count])
    for got, want in zip(*states, strict=True):
        assert_same_bits(got, want)


def train_unevenly(kind, dtype, **options):
    """One parameter misses a step, and another has no dimension."""
    shapes = [(7, 9), (33,), (), (5,)]
    params = [torch.nn.Parameter(data(i, *s, dtype=dtype)) for i, s in enumerate(shapes)]
    optimizer = kind(params, **options)
    for step in range(8):
        for i, p in enumerate(params):
            p.grad = None if i == step == 1 else data(step + i, *p.shape, dtype=dtype, spread=9)
        optimizer.step()
    assert params[0]._version >= 8
    return samebits.fingerprint((params, optimizer))


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01, "maximize": True}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("Adamax", {"weight_decay": 0.1}),
        ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
        ("RAdam", {"weight_decay": 0.1}),
        ("Adadelta", {}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.3}),
        ("RMSprop", {}),
        ("RMSprop", {"centered": True, "momentum": 0.5, "weight_decay": 0.1}),
    ],
)
def test_a_step_in_one_pass_is_pytorchs_sequence_of_ops(name, options, dtype, monkeypatch):
    passes, run = [], one_pass._Plan.run
    monkeypatch.setattr(one_pass._Plan, "run", lambda *args: passes.append(run(*args)))
    got = train_unevenly(getattr(torch.optim, name), dtype, **options)
    assert len(passes) >= 20
    monkeypatch.setattr(one_pass, "_sees_no_ops", lambda: False)
    assert got == train_unevenly(getattr(torch.optim, name), dtype, **options)


def test_a_rate_that_is_a_tensor_leaves_the_step_to_the_ops(monkeypatch):
    got = train_unevenly(torch.optim.Adagrad, F32, lr=torch.tensor(0.01))
    monkeypatch.setattr(one_pass, "_sees_no_ops", lambda: False)
    assert got == train_unevenly(torch.optim.Adagrad, F32, lr=torch.tensor(0.01))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.RMSprop])
def test_a_gradient_with_a_lazy_sign(kind):
    params = [torch.nn.Parameter(data(0, 5)) for _ in range(2)]
    params[0].grad, params[1].grad = torch._neg_view(data(1, 5)), -data(1, 5)
    kind(params).step()
    assert_same_bits(params[0].detach(), params[1].detach())


class DoublingUpdates(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return result.mul_(2) if function in (torch.Tensor.add_, torch.Tensor.addcdiv_) else result


def odd_step(kind, oddity):
    """The memory after one step, or else the error."""
    with torch.inference_mode(oddity == "inference"):
        memory = data(0, 202)
        param, grad = memory[:200:2], data(1, 100)
    if oddity == "zero tensor":
        leaf = data(2, 100).requires_grad_()
        leaf.sgn().sum().backward()
        grad = leaf.grad
    elif oddity == "dense overlap":
        param, grad = memory[:100], memory[1:101]
    param.grad = {"overlap": memory[2::2], "alias": memory[:200:2]}.get(oddity, grad)
    rate = {"huge rate": 1e39, "NumPy's rate": np.float32(0.3)}.get(oddity, 0.3)
    try:
        with DoublingUpdates() if oddity == "mode" else contextlib.nullcontext():
            kind([param], lr=rate, weight_decay=0.1).step()
    except RuntimeError as error:
        return str(error)
    return samebits.fingerprint(memory)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
@pytest.mark.parametrize(
    "oddity",
    [
        "zero tensor",
        "alias",
        "overlap",
        "dense overlap",
        "inference",
        "mode",
        "huge rate",
        "NumPy's rate",
    ],
)
def test_an_odd_step_is_what_the_ops_make_of_it(name, oddity, monkeypatch):
    got = odd_step(getattr(torch.optim, name), oddity)
    for route in "in_one_pass", "_adam_in_one_pass":
        monkeypatch.setattr(
            optimizers, route, lambda single, *lists, **options: single(*lists, **options)
        )
    assert got == odd_step(getattr(torch.optim, name), oddity)


def test_parts_of_one_buffer_keep_the_one_pass():
    assert one_pass.have_own_memory(*torch.zeros(3, 5))


def test_a_default_device_keeps_the_one_pass():
    with torch.device("cpu"):
        assert not one_pass.is_intercepted()


def test_a_counter_of_its_parameters_shape_counts():
    param = torch.nn.Parameter(data(0, 1))
    param.grad, optimizer = data(1, 1), torch.optim.RMSprop([param])
    optimizer.state[param] = {"step": torch.ones(1), "square_avg": torch.ones(1)}
    optimizer.step()
    assert optimizer.state[param]["step"] == 2


def test_capturable_is_refused():
    with pytest.raises(samebits.UnsupportedOpError, match="capturable"):
        train(torch.optim.Adam, capturable=True)


def scaled_training(**options):
    weight = torch.nn.Parameter(data(0, 4, 6))
    optimizer = torch.optim.Adam([weight], **options)
    scaler = torch.amp.GradScaler("cpu", init_scale=3e5, growth_interval=3)
    scales = []
    for step in range(12):
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype=torch.float16):
            loss = torch.nn.functional.linear(data(step, 2, 6), weight).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return weight, scales


def test_loss_scaling_skips_overflows_and_grows_again():
    weight, scales = scaled_training()
    with samebits.stock():
        assert scales == scaled_training()[1]
    assert min(scales) < scales[0] and scales != sorted(scales, reverse=True)
    assert_same_bits(scaled_training(fused=True)[0], weight)


@pytest.mark.parametrize("name", ["add", "div", "lerp", "addcmul", "addcdiv", "pow"])
def test_foreach_is_the_plain_op(name):
    xs, ys = ([data(seed, n).abs() for n in (5, 70)] for seed in (1, 2))
    others = {"lerp": (ys, 0.3), "addcmul": (ys, ys), "addcdiv": (ys, xs)}.get(name, (ys,))
    got = getattr(torch, f"_foreach_{name}")(xs, *others)
    for i, x in enumerate(xs):
        own = [other[i] if isinstance(other, list) else other for other in others]
        assert_same_bits(got[i], getattr(torch, name)(x, *own))


@pytest.mark.parametrize("has_norm", [True, False])
def test_update_bn_leaves_the_layers_in_the_modes_that_2_13_does(on, has_norm):
    model = torch.nn.Sequential(torch.nn.Dropout().eval(), *[torch.nn.BatchNorm1d(2)] * has_norm)
    torch.optim.swa_utils.update_bn([torch.eye(2)], model)
    assert model.training and model[0].training == has_norm
