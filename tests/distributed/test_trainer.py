"""samebits.distributed.prepare, on real processes and without any group."""

import gc
import json
import re
import weakref

import pytest
import torch

import samebits
from samebits import UnsupportedOpError
from samebits.distributed import prepare
from support.oracles import oracle
from support.oracles.oracle import assert_same_bits
from support.processes.collective_checks import expected
from support.processes.ranks import forked

pytestmark = pytest.mark.usefixtures("on")

RECIPES = """causal network masked masked_with_a_seed masked_in_workers grouped_by_length rebalanced
shuffled_by_the_default_generator iterable streamed bfloat16_with_recomputation adapter
made_by_the_trainer best_on_a_plateau own_training_step loss_scaling_with_idle_ranks
trl_fine_tuning""".split()  # noqa: SIM905
ERRORS = {
    "loss": "the disk is full",
    "collator": "the disk is full",
    "callback": "the disk is full",
    "last callback": "the disk is full",
    "saving": "the disk is full",
    "stopping": "rank 2 and ranks 0, 1 differ in what they do next",
    "dataset": "rank 2 and ranks 0, 1 differ in their batches",
    "weights": "rank 2 differs from ranks 0, 1 in head.bias. Call transformers.set_seed",
    "later weights": "rank 2 differs from ranks 0, 1 in head.bias. Callbacks",
    "learning rate": "differ in their learning rates",
    "setting": "UnsupportedOpError.*auto_find_batch_size",
    "collective": "UnsupportedOpError.*allreduce_ cannot run in a micro-batch",
}


def assert_one_outcome(found, name):
    outcomes = [own[name] for ranks in found.values() for own in ranks]
    assert not (failures := [x for x in outcomes if isinstance(x, str)]), failures[0]
    (model, logs), _ = outcomes[-1]
    assert any("loss" in log for log in logs)
    for whole, resumed in outcomes:
        assert whole == (model, logs)
        assert set(resumed.values()) == {model}


@pytest.fixture(scope="module")
def on_three(tmp_path_factory):
    return forked("trainer_checks", tmp_path_factory.mktemp("three"), [3], ["causal"], "3")


@pytest.fixture(scope="module")
def mishaps(tmp_path_factory):
    found = forked("trainer_checks", tmp_path_factory.mktemp("mishaps"), [3], ["mishaps"], "")
    return {size: [own["mishaps"] for own in ranks] for size, ranks in found.items()}


@pytest.fixture(scope="module")
def on_all(tmp_path_factory):
    return forked("trainer_checks", tmp_path_factory.mktemp("all"), [4, 2, 3], RECIPES, "*")


def test_three_ranks_train_and_resume_as_one_process(on_three):
    assert_one_outcome(on_three, "causal")


@pytest.mark.trainers
@pytest.mark.parametrize("name", RECIPES)
def test_every_world_size_trains_and_resumes_alike(on_all, name):
    assert_one_outcome(on_all, name)


@pytest.mark.trainers
@pytest.mark.parametrize("name", ERRORS)
def test_what_strikes_one_rank_raises_on_all(mishaps, name):
    assert [bool(re.search(ERRORS[name], str(own[name]))) for own in mishaps[3]] == [True] * 3


@pytest.mark.trainers
def test_ranks_share_the_work_and_one_may_draw_by_itself(mishaps):
    model, passes = mishaps[1][0]["nothing"]
    assert passes == 14
    for name in "nothing", "private draws":
        assert [own[name] for own in mishaps[3]] == [(model, 5), (model, 5), (model, 4)]


@pytest.fixture
def trainers():
    from support.inputs import trainers

    return trainers


@pytest.fixture
def build(trainers, tmp_path):
    def build(recipe="network", **more):
        return trainers.build(getattr(trainers, recipe), tmp_path, **{"max_steps": 1} | more)

    return build


def test_a_step_is_the_exact_sum_of_the_gradients_that_the_trainer_makes(build, trainers):
    options = {"train_dataset": trainers.texts(5), "max_grad_norm": 0, "eval_strategy": "no"}
    stock, ours = (build("causal", **options) for _ in range(2))
    for trainer in stock, ours:
        torch.manual_seed(0)
        trainer.model = trainer.model_wrapped = trainers.gpt(dropout=0)
    weight, parts, sums = stock.model.transformer.h[0].mlp.c_fc.weight, [], []
    weight.register_hook(lambda grad: parts.append(grad.clone()))
    stock.train()
    ours.create_optimizer().register_step_pre_hook(
        lambda *_: sums.append(ours.model.transformer.h[0].mlp.c_fc.weight.grad.clone())
    )
    assert prepare(prepare(ours)) is ours
    ours.train()
    assert len(parts) == 3
    assert_same_bits(sums[0], expected(parts, torch.distributed.ReduceOp.SUM))
    assert ours.args.gradient_accumulation_steps == trainers.MICRO_BATCHES
    assert ours.state.log_history[0]["loss"] == pytest.approx(stock.state.log_history[0]["loss"])


def test_a_trainer_keeps_its_own_methods_and_is_freed_when_dropped(build):
    trainer, calls = build(save_strategy="no"), []
    trainer.evaluate = lambda: calls.append("evaluate")
    kind, reference = type(trainer), weakref.ref(prepare(trainer))
    trainer.train()
    trainer.evaluate()
    assert isinstance(trainer, kind) and calls == ["evaluate"]
    gc.disable()
    try:
        del trainer
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.trainers
def test_evaluation_changes_no_model(build):
    models = []
    for options in {"eval_strategy": "no"}, {"eval_steps": 1, "eval_on_start": True}:
        trainer = prepare(build("masked_with_a_seed", max_steps=3, **options))
        trainer.train()
        models.append(samebits.fingerprint([trainer.model, torch.get_rng_state()]))
    assert models[0] == models[1]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"auto_find_batch_size": True}, "auto_find_batch_size"),
        ({"accelerator_config": {"split_batches": True}}, "split_batches"),
        ({"dataloader_num_workers": 2, "dataloader_in_order": False}, "dataloader_in_order"),
        ({"optim": "adalomo"}, "optim='adalomo'"),
        ({"optim": "galore_adamw_layerwise"}, "optim='galore_adamw_layerwise'"),
    ],
)
def test_arguments_are_refused_by_name(build, options, name):
    with pytest.raises(UnsupportedOpError, match=name):
        prepare(build(**options))


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("deepspeed", "zero.json"),
        ("fsdp", True),
        ("_n_gpu", 2),
        ("enable_jit_checkpoint", True),
        ("steps_per_generation", 2),
    ],
)
def test_settings_are_read_again_when_training_begins(build, attribute, value):
    trainer = prepare(build())
    setattr(trainer.args, attribute, value)
    with pytest.raises(UnsupportedOpError, match=attribute.lstrip("_")):
        trainer.train()


def test_misuse_is_named(build, monkeypatch):
    with pytest.raises(TypeError, match=r"transformers\.Trainer, not a Linear"):
        prepare(torch.nn.Linear(1, 1))
    with samebits.stock(), pytest.raises(RuntimeError, match=r"samebits\.enable"):
        prepare(build()).train()
    outside = torch.optim.SGD([torch.nn.Parameter(oracle.data(0, 7))])
    with pytest.raises(UnsupportedOpError, match=r"shape \[7\] outside the model"):
        prepare(build(optimizers=(outside, None))).train()
    trainer = build()
    monkeypatch.setenv("WORLD_SIZE", "2")  # as torchrun sets it, which accelerate may pass over
    with pytest.raises(UnsupportedOpError, match="use_cpu=True"):
        prepare(trainer)


@pytest.mark.trainers
def test_a_run_that_cannot_be_resumed_exactly_is_not(build, trainers, tmp_path):
    prepare(build(train_dataset=(rows := trainers.network()["train_dataset"][:4]))).train()
    file = tmp_path / "checkpoint-1" / "samebits.json"

    def fails(message, **options):
        with pytest.raises((ValueError, UnsupportedOpError), match=message):
            prepare(build(**{"train_dataset": rows, "max_steps": 2} | options)).train(True)

    fails("times the world size was 12 .* is 6 now", gradient_accumulation_steps=6)
    fails("per_device_train_batch_size was 2", per_device_train_batch_size=3)
    fails("ignore_data_skip", ignore_data_skip=True)
    fails("batches of epoch 0 are not those", train_dataset=rows[::-1])
    position = json.loads(file.read_text())
    file.write_text(json.dumps(position | {"model": ""}))
    fails("is not the one that was saved")
    file.write_text(json.dumps(position | {"taken": "2"}))
    fails("damaged")
    file.unlink()
    fails("has no samebits.json")
