"""What the ranks do with prepared trainers."""

import gc
import multiprocessing
import os
import pickle
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
import transformers as hf

import samebits
from samebits.distributed import prepare
from support.inputs import trainers
from support.processes.ranks import TIMEOUT, launch

_LOGGED = {"loss", "grad_norm", "learning_rate", "epoch", "num_input_tokens_seen", "total_flos"}


def outcome(trainer):
    def is_kept(name):
        return name in _LOGGED or name in ("eval_loss", "eval_sum", "train_loss")

    logs = [{k: repr(x) for k, x in log.items() if is_kept(k)} for log in trainer.state.log_history]
    return samebits.fingerprint([trainer.model, trainer.optimizer, torch.get_rng_state()]), logs


def train(name, folder, size, source, steps):
    """The outcome of a whole run, and the models of runs that resume from `source` ranks' files."""
    recipe, own = getattr(trainers, name), folder / name / str(size)
    trainer = prepare(trainers.build(recipe, own, size))
    trainer.train()
    whole, resumed = outcome(trainer), {}
    for checkpoint in sorted((folder / name / str(source)).glob(f"checkpoint-{steps}")):
        trainer = prepare(trainers.build(recipe, own / checkpoint.name / "resumed", size))
        trainer.train(resume_from_checkpoint=str(checkpoint))
        resumed[checkpoint.name] = outcome(trainer)[0]
    return whole, resumed


class On(hf.TrainerCallback):
    def __init__(self, event, action):
        def act(args, state, control, **_):
            action(control)

        setattr(self, event, act)


def _fail(*_):
    raise OSError("the disk is full")


def _mishaps(is_odd):
    """Changes to a trainer, of which each strikes one rank."""

    def on(event, action):
        return lambda trainer: is_odd and trainer.add_callback(On(event, action))

    def replace(name, value):
        return lambda trainer: is_odd and setattr(trainer, name, value)

    def change_weight(trainer):
        trainer.model.head.bias.data += is_odd

    def in_the_loss(trainer):
        trainer.model.register_forward_hook(lambda *_: dist.all_reduce(torch.ones(1)))

    return {
        "loss": replace("compute_loss", lambda *args, **kwargs: _fail()),
        "collator": replace("data_collator", _fail),
        "callback": on("on_step_end", _fail),
        "last callback": on("on_train_end", _fail),
        "saving": replace("_save_optimizer_and_scheduler", _fail),
        "stopping": on("on_step_end", lambda c: setattr(c, "should_training_stop", True)),
        "dataset": lambda trainer: is_odd and trainer.train_dataset.reverse(),
        "weights": change_weight,
        "later weights": lambda t: t.add_callback(On("on_step_end", lambda _: change_weight(t))),
        "learning rate": lambda trainer: is_odd and setattr(trainer.args, "learning_rate", 0.5),
        "setting": lambda trainer: setattr(trainer.args, "auto_find_batch_size", is_odd),
        "collective": in_the_loss,
        "private draws": on("on_step_end", lambda _: torch.rand(3)),
        "nothing": lambda trainer: None,
    }


def meet_mishaps(folder, rank, size):
    """For each mishap its error, or the model. One group lives through them all."""
    found = {}
    for name, change in _mishaps(rank == size - 1).items():
        trainer = trainers.build(trainers.network, folder / str(size), size, max_steps=2)
        change(trainer)
        passes = []
        trainer.model.register_forward_hook(lambda *_, passes=passes: passes.append(1))
        try:
            prepare(trainer).train()
            found[name] = samebits.fingerprint(trainer.model), len(passes)
        except Exception as error:
            found[name] = f"{type(error).__name__}: {error}"
    return found


def _rank(rank, size, folder, names, source, steps):
    if size > 1:
        for name, value in ("RANK", rank), ("WORLD_SIZE", size):
            os.environ[name] = os.environ[f"LOCAL_{name}"] = str(value)
    multiprocessing.current_process().name = "MainProcess"  # as under torchrun: a collator asks
    found = {}
    for name in names:
        try:
            if name == "mishaps":
                found[name] = meet_mishaps(folder, rank, size)
            else:
                found[name] = train(name, folder, size, source, steps)
        except Exception:
            found[name] = traceback.format_exc()
    return found


def main(folder, sizes, names, steps):
    """Each size resumes from the checkpoints of the one before. The last, 1, has no group.

    `steps` is a pattern for the checkpoints' numbers.
    """
    folder, context, found = Path(folder), multiprocessing.get_context("fork"), {}
    hf.logging.disable_progress_bar()
    gc.freeze()  # accelerate collects garbage before each run
    for source, size in zip([sizes[0], *sizes], [*sizes, 1], strict=True):
        arguments = folder, names, source, steps
        if size > 1:
            found[size] = launch(
                _rank, size, *arguments, timeout=len(names) * TIMEOUT, context=context
            )
        else:
            with samebits.enabled():
                found[size] = [_rank(0, 1, *arguments)]
    (folder / "found").write_bytes(pickle.dumps(found))
