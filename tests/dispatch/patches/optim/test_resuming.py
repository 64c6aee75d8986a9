"""A run that is saved and loaded equals the unbroken one, and older PyTorch equals 2.13."""

import functools
import io

import pytest
import torch
from torch import optim
from torch.optim import lr_scheduler as lr
from torch.optim.swa_utils import SWALR

import samebits
from support.oracles.oracle import BF16, F16, F32, F64, data

pytestmark = pytest.mark.usefixtures("on")


class WithMasterWeights(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def step(self, closure):
        closure()
        for p in self.param_groups[0]["params"]:
            master = self.state[p].setdefault("master", p.detach().float())
            p.data.copy_(master.sub_(p.grad, alpha=self.param_groups[0]["lr"]))


PLAIN = "ASGD Adadelta Adafactor Adagrad AdamW Adamax NAdam RAdam Rprop Muon"
OPTIMIZERS = {name: getattr(optim, name) for name in PLAIN.split()} | {
    "Adam": functools.partial(optim.Adam, amsgrad=True, fused=True),
    "ASGD-averaging": functools.partial(optim.ASGD, t0=0),
    "LBFGS": functools.partial(optim.LBFGS, max_iter=2),
    "RMSprop": functools.partial(optim.RMSprop, momentum=0.5, centered=True),
    "another library's": WithMasterWeights,
    "SGD": functools.partial(optim.SGD, momentum=0.9),
}


def saved_and_loaded(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def train(kind, params, stop, on_resuming=lambda: None):
    def loss():
        optimizer.zero_grad()
        total = sum((p.abs() - 0.7).square().sum() for p in params)
        total.backward()
        return total

    optimizer = kind(params, lr=0.1)
    for step in range(5):
        if step == 3:
            on_resuming()
            if stop:
                state, optimizer = saved_and_loaded(optimizer.state_dict()), kind(params, lr=0.3)
                optimizer.load_state_dict(state)
        optimizer.step(loss)
    return samebits.fingerprint((params, optimizer.state_dict()["state"]))


def assert_resumes(kind, dtypes, shape=(3, 4), default=F32, later=F32):
    prints = set()
    for stop in False, True:
        params = [data(i, *shape, dtype=d).requires_grad_() for i, d in enumerate(dtypes)]
        torch.set_default_dtype(default)
        try:
            prints.add(train(kind, params, stop, lambda: torch.set_default_dtype(later)))
        finally:
            torch.set_default_dtype(F32)
    assert len(prints) == 1


@pytest.mark.parametrize("dtypes", [[F32], [F64], [BF16, F16, F32]], ids=str)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimiser_resumes(name, dtypes):
    assert_resumes(OPTIMIZERS[name], dtypes)


@pytest.mark.parametrize(("default", "later"), [(F64, F64), (F64, F32), (F32, F64)])
@pytest.mark.parametrize("kind", [optim.NAdam, optim.ASGD, optim.Adam])
def test_it_resumes_under_any_default_dtype(kind, default, later):
    assert_resumes(kind, [F32, BF16, F64], (), default, later)


def test_a_checkpoint_still_loads_into_another_dtype_between_the_programs_hooks():
    single, half = data(0, 3).requires_grad_(), data(0, 3, dtype=BF16).requires_grad_()
    first, second, seen = optim.NAdam([single]), optim.NAdam([half]), {}
    single.grad = data(1, 3)
    first.step()
    second.register_load_state_dict_pre_hook(lambda *_: first.state_dict())
    second.register_load_state_dict_post_hook(lambda _: seen.update(second.state[half]))
    second.load_state_dict({})
    assert (seen["exp_avg"].dtype, seen["mu_product"].dtype) == (BF16, F32)


SCHEDULES = [
    lambda o: lr.CosineAnnealingLR(o, 9),
    lambda o: lr.CosineAnnealingWarmRestarts(o, 2, 2),
    lambda o: lr.CyclicLR(o, 0.01, 0.1, 3, mode="exp_range", gamma=0.9),
    lambda o: lr.OneCycleLR(o, 0.1, 12),
    lambda o: lr.PolynomialLR(o, 9, 0.9),
    lambda o: lr.LambdaLR(o, lambda step: 0.9**step),
    lambda o: lr.MultiplicativeLR(o, lambda step: 0.9),
    lambda o: lr.ChainedScheduler([lr.StepLR(o, 2), lr.MultiStepLR(o, [5]), lr.ConstantLR(o)]),
    lambda o: lr.SequentialLR(o, [lr.LinearLR(o), lr.ExponentialLR(o, 0.9)], [5]),
    lambda o: SWALR(o, 0.01, 9),
]


def rates(schedule_of, stop=None, rate=0.1, *arguments):
    def start():
        optimizer = optim.Adam([torch.zeros(1)], lr=rate)
        return optimizer, schedule_of(optimizer)

    found, pair = [], start()
    for step in range(8):
        if step == stop:
            states, pair = saved_and_loaded([x.state_dict() for x in pair]), start()
            for x, state in zip(pair, states, strict=True):
                x.load_state_dict(state)
        found.append(float(pair[0].param_groups[0]["lr"]))
        pair[0].step()
        pair[1].step(*arguments)
    return found


@pytest.mark.parametrize("schedule_of", SCHEDULES)
def test_a_schedule_resumes(schedule_of):
    assert rates(schedule_of, 3) == rates(schedule_of)


@pytest.mark.parametrize("kind", [float, torch.tensor])
@pytest.mark.parametrize(("milestone", "first"), [(0, []), (2, [0.25, 0.25])])
def test_a_sequence_starts_with_the_schedule_that_is_due(kind, milestone, first):
    def sequence(o):
        return lr.SequentialLR(o, [lr.ConstantLR(o, 0.25), lr.ExponentialLR(o, 0.5)], [milestone])

    assert rates(sequence, rate=kind(1.0)) == [*first, *(0.5**i for i in range(8))][:8]


def test_a_plateau_keeps_a_rate_in_its_tensor():
    rate = torch.tensor(0.1)
    found = rates(lambda o: lr.ReduceLROnPlateau(o, factor=0.7, patience=0), None, rate, 1.0)
    assert found == torch.tensor(found).tolist() and rate.item() < found[-1] < found[0]


def test_a_line_search_keeps_to_its_budget():
    x = torch.tensor([100.0], requires_grad=True)
    optimizer = optim.LBFGS([x], lr=1e-6, max_eval=3, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        x.square().sum().backward()
        return x.detach().square().sum()

    optimizer.step(loss)
    assert optimizer.state[x]["func_evals"] == 4


def test_muon_normalises_its_bfloat16_momentum():
    weight = data(0, 4, 3, dtype=BF16)
    optimizer = optim.Muon([weight], nesterov=False, momentum=0.5)
    weight.grad = data(1, 4, 3, dtype=BF16)
    optimizer.step()
    assert torch.equal(optimizer.state[weight]["momentum_buffer"], weight.grad / weight.grad.norm())
