"""The table in docs/distributed.md: what a split that DTensor cannot see leaves the same."""

import pytest

from support.processes import hidden_splits
from support.processes.ranks import forked, launch

pytestmark = pytest.mark.trainers

SIZES = [2, 3, 4]
AS_UNSPLIT = {"fsdp_on_one_batch", "shard_from_local"}
PLANS = ["llama", "llama-bfloat16", "qwen3", "phi3", "experts", "split-experts", "latent-attention"]


@pytest.fixture(scope="module")
def runs():
    return {size: [launch(hidden_splits.fingerprints, size) for _ in range(2)] for size in SIZES}


@pytest.mark.parametrize("name", [split.__name__ for split in hidden_splits.SPLITS])
def test_a_split_repeats_at_one_world_size(runs, name):
    for first, second in runs.values():
        (pair,) = {own[name] for own in first + second}
        assert (pair[0] == pair[1]) == (name in AS_UNSPLIT)


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    return forked("plan_checks", tmp_path_factory.mktemp("plans"), SIZES, PLANS)


def differing(plans, name):
    outcomes = [own[name] for ranks in plans.values() for own in ranks]
    assert not (failures := [x for x in outcomes if isinstance(x, str)]), failures[0]
    return {key for own in outcomes for key in own if own[key] != outcomes[-1][key]}


@pytest.mark.parametrize("name", PLANS[:-1])
def test_a_plan_has_the_logits_and_gradients_of_the_whole_model(plans, name):
    assert differing(plans, name) == set()


def test_latent_attention_has_the_logits_of_the_whole_model(plans):
    assert not differing(plans, "latent-attention") & {"logits", "decoded"}
