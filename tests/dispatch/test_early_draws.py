import warnings

import pytest
import torch

import samebits
from samebits.dispatch import early_draws


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(early_draws, "_has_checked", False)
    torch.manual_seed(0)


@pytest.mark.parametrize("switch_on", [samebits.enable, samebits.enabled()(lambda: None)])
def test_a_model_built_too_early_gets_one_warning_at_the_callers_line(switch_on):
    torch.nn.Linear(2, 2)
    with pytest.warns(UserWarning, match=r"drawn before samebits.enable\(\)") as caught:
        switch_on()
        samebits.disable()
        switch_on()
    assert len(caught) == 1
    assert switch_on is not samebits.enable or caught[0].filename == __file__


def test_a_seed_alone_gets_none():
    torch.ones(3).sum()
    state = torch.get_rng_state()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        samebits.enable()
    assert torch.equal(state, torch.get_rng_state())
