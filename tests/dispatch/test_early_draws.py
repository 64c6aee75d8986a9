import copy
import gc
import io
import warnings

import pytest
import torch
from torch import nn

import samebits
from samebits.dispatch import early_draws


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(early_draws, "_has_checked", False)
    torch.manual_seed(0)
    gc.freeze()  # hides other tests' models
    yield
    gc.unfreeze()


@pytest.mark.parametrize("switch_on", [samebits.enable, samebits.enabled()(lambda: None)])
def test_a_model_built_too_early_gets_one_warning_at_the_callers_line(switch_on):
    torch.nn.Linear(2, 2)
    with pytest.warns(UserWarning, match=r"drawn before samebits.enable\(\)") as caught:
        switch_on()
        samebits.disable()
        switch_on()
    assert len(caught) == 1
    assert caught[0].filename == __file__


def test_a_seed_alone_gets_none():
    torch.ones(3).sum()
    state = torch.get_rng_state()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        samebits.enable()
    assert torch.equal(state, torch.get_rng_state())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(70, 64, padding_idx=0), nn.Linear(4, 4))
        self.gain = nn.Parameter(torch.rand(4))


def initialised_again():
    model = nn.Linear(4, 4)
    nn.init.xavier_uniform_(model.weight), nn.init.zeros_(model.bias)
    return model


def without_biases():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.ParameterList([torch.ones(4)]))
    nn.init.normal_(model[0].weight)
    return model


def loaded(**options):
    model, file = Net(), io.BytesIO()
    torch.save(Net().state_dict(), file)
    file.seek(0)
    model.load_state_dict(torch.load(file), **options)
    return model


def with_new_head():
    return nn.Sequential(loaded(), nn.Linear(4, 1))


def garbage():
    model = Net()
    model.cycle = [model]


def said_of(build):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kept = build()  # noqa: F841
        torch.manual_seed(0)
        early_draws.warn_once()
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("build", "names"),
    [
        (Net, "Net"),
        (lambda: [Net(), Net().half(), nn.Linear(1, 1)], "Linear, Net (2 of them)"),
        (lambda: copy.deepcopy(Net()), "Net"),
        (lambda: nn.Embedding(8, 8, padding_idx=0), "Embedding"),
        (initialised_again, "Linear"),
        (without_biases, "Sequential"),
        (with_new_head, "Sequential"),
    ],
)
def test_seeding_again_does_not_hide_a_model(build, names):
    (message,) = said_of(build)
    assert f"to initialise {names}. " in message


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.LayerNorm(4), nn.BatchNorm1d(4), nn.PReLU(), nn.ReLU()),
        lambda: [nn.Linear(2, 2, device="meta"), nn.LazyLinear(2), Net.__new__(Net)],
        lambda: nn.ParameterList([torch.eye(3), torch.full([3], 0.1), torch.tensor(2.66)]),
        loaded,
        lambda: loaded(assign=True),
        garbage,
    ],
)
def test_a_model_without_draws_gets_no_warning(build):
    assert said_of(build) == []
