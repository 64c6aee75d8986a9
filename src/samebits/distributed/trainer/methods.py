"""The methods that `prepare` gives one trainer. Each gets the method that it wraps."""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

from samebits.dispatch.core.stock import is_active
from samebits.distributed.ranks import Ranks
from samebits.distributed.trainer import settings
from samebits.distributed.trainer.run import Run

_KEEP_ALIKE = "Callbacks and the optimiser must change the model alike on all ranks"
_RUN = "_samebits_run"


class _Prepared:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    @property
    def _current(self) -> Run | None:
        return getattr(self._trainer, _RUN)

    @property
    def _ranks(self) -> Ranks:
        return Ranks(None, self._trainer.model)

    @property
    def _run(self) -> Run:
        if self._current is None:
            raise RuntimeError("A prepared trainer trains only inside its own `trainer.train()`.")
        return self._current

    def train(self, train: Any, /, *args: Any, **kwargs: Any) -> Any:
        trainer, ranks, output = self._trainer, self._ranks, None

        def work() -> None:
            nonlocal output
            if not is_active():
                raise RuntimeError("A prepared trainer needs samebits on: call samebits.enable()")
            settings.require_supported(trainer, ranks)
            _make_generator(trainer)
            with settings.as_one_process(trainer):
                output = train(*args, **kwargs)
            self._run.compare_models("finish", _KEEP_ALIKE)

        handler = trainer.callback_handler
        notify = functools.partial(self._on_epoch_end, handler.on_epoch_end)
        with (
            _holding(trainer, _RUN, Run(trainer, ranks)),
            _holding(handler, "on_epoch_end", notify),
        ):
            ranks.reports(work)
        return output

    def _init_training_state(self, init: Any, /, *args: Any) -> tuple[int, int]:
        """The epoch in which to go on, and the micro-batches to pass over.

        The trainer's own answer is wrong for a dataset without a length after its first epoch, and
        leaves out the end of an epoch whose last step was saved.
        """
        max_steps, _, epochs, checkpoint, _ = args
        start = init(*args)
        self._run.begin(checkpoint)
        if (position := self._run.resumed) is None:
            return start
        if self._trainer.state.global_step >= max_steps:  # it would look only after one more step
            return epochs, 0
        if position.has_ended:
            return position.epoch + 1, 0
        steps = math.ceil(position.taken / position.micro_batches)
        return position.epoch, steps * position.micro_batches

    def _run_epoch(self, run_epoch: Any, /, *, train_dataloader: Any, **named: Any) -> Any:
        if self._run.resumed:  # the trainer does this only if the epoch has steps left
            self._trainer._load_rng_state(named["resume_from_checkpoint"])
        epoch = self._run.begin_epoch(train_dataloader, named["epoch"])
        return run_epoch(train_dataloader=epoch, **named)

    def get_resumed_dataloader(self, resume: Any, /, dataloader: Any, num_batches: int) -> Any:
        is_replayed = self._current is not None and dataloader is self._current.epoch
        return dataloader if is_replayed else resume(dataloader, num_batches)

    def _on_epoch_end(
        self, notify: Any, /, args: Any, state: Any, control: Any, **more: Any
    ) -> Any:
        """An epoch in which training stops may have batches left for a resumed run."""
        if epoch := self._run.epoch:
            loader = self._trainer.callback_handler.train_dataloader
            epoch.has_ended = not control.should_training_stop or epoch.taken == _length(loader)
        return notify(args, state, control, **more)

    def training_step(self, step: Any, /, model: Any, *args: Any, **kwargs: Any) -> Any:
        return self._run.accumulate(model, functools.partial(step, model, *args, **kwargs))

    def evaluate(self, evaluate: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Every rank evaluates all batches, so this exchanges nothing."""
        with settings.as_one_process(self._trainer):
            if self._current is None:
                return evaluate(*args, **kwargs)
            with self._current.evaluating():
                return evaluate(*args, **kwargs)

    predict = evaluate

    def _save_checkpoint(self, save: Any, /, *args: Any, **kwargs: Any) -> None:
        state = self._trainer.state
        self._run.compare_models("save", _KEEP_ALIKE)

        def work() -> str | None:
            save(*args, **kwargs)
            return state.best_model_checkpoint and str(state.best_model_checkpoint)

        # The others may have looked for the best checkpoint before rank 0 had written it.
        state.best_model_checkpoint = self._ranks.reports(work)[0]

    def _save_rng_state(self, save: Any, /, output_dir: str) -> None:
        if self._trainer.args.should_save:  # all ranks would write the one file
            save(output_dir)
            self._run.position().save(output_dir)


_METHODS = [
    "train",
    "_init_training_state",
    "_run_epoch",
    "get_resumed_dataloader",
    "training_step",
    "evaluate",
    "predict",
    "_save_checkpoint",
    "_save_rng_state",
]


@contextlib.contextmanager
def _holding(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


def _length(loader: Any) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None


def _make_generator(trainer: Any) -> None:
    """A collator with a `seed` would make its generator at its first batch, too late to find."""
    collator = trainer.data_collator
    is_seeded = hasattr(collator, "create_rng") and getattr(collator, "seed", None) is not None
    if is_seeded and not trainer.args.dataloader_num_workers:  # each worker makes its own
        collator.create_rng()


def _require_trainer(trainer: Any, ranks: Ranks) -> None:
    module = sys.modules.get("transformers.trainer")
    if module is None or not isinstance(trainer, module.Trainer):
        raise TypeError(f"expected a transformers.Trainer, not a {type(trainer).__name__}")
    if missing := [name for name in _METHODS if not hasattr(trainer, name)]:
        raise settings.refusal(
            f"transformers {sys.modules['transformers'].__version__}",
            f"its Trainer has no {', '.join(missing)}",
            "Install transformers 5.27",
        )
    settings.require_supported(trainer, ranks)


def _wrapping(kind: type, name: str, assigned: Any) -> Any:
    """`assigned` is what the program had put on the trainer itself under that name."""

    @functools.wraps(getattr(kind, name))
    def method(trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        wrapped = assigned or functools.partial(getattr(kind, name), trainer)
        return getattr(_Prepared(trainer), name)(wrapped, *args, **kwargs)

    return method


def prepare(trainer: Any) -> None:
    ranks = Ranks(None, getattr(trainer, "model", None))
    ranks.reports(lambda: _require_trainer(trainer, ranks))
    if hasattr(trainer, _RUN):
        return
    # Methods on the instance would tie it into a cycle. It would then keep its memory until a
    # collection, in which each persistent worker of a loader is awaited in vain.
    kind, own = type(trainer), vars(trainer)
    members = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, _RUN: None}
    for name in _METHODS:
        members[name] = _wrapping(kind, name, own.pop(name, None))
    trainer.__class__ = type(kind.__name__, (kind,), members)
