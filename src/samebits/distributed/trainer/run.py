"""One call of `train()`: its steps, its checkpoints, and the points at which the ranks compare."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import samebits.contract
from samebits.dispatch import streams
from samebits.dispatch.overrides import collectives
from samebits.distributed import gradients, replicas
from samebits.distributed.ranks import Ranks, majority, named
from samebits.distributed.trainer import settings
from samebits.distributed.trainer.epochs import Epoch, Position
from samebits.distributed.trainer.generators import Generators, held_by
from samebits.evidence.fingerprint import fingerprint

_ADVICE = {
    "what they do next": "Callbacks must stop, save and evaluate alike on all ranks",
    "their settings": "Give all ranks the same arguments",
    "their learning rates": "Give all ranks the same optimiser and schedule",
    "their batches": "Give every rank the whole dataset, and no sampler that looks at the rank",
}
_NO_COLLECTIVES = (
    "cannot run in a micro-batch of a prepared trainer, which only one rank computes. Use the "
    "methods of `trainer.accelerator`, which see one process."
)


class Run:
    def __init__(self, trainer: Any, ranks: Ranks) -> None:
        self._trainer, self._ranks = trainer, ranks
        self.epoch: Epoch | None = None
        self.resumed: Position | None = None
        """The checkpoint's position, until the first epoch begins."""
        self._micro_batches: list[Any] = []
        self._model = ""

    def agree(self, action: str, more: dict[str, Any] | None = None) -> None:
        """Comes before every other exchange, so that ranks which have parted raise an error."""
        own = {"what they do next": f"{action} at step {self._trainer.state.global_step}"}
        reports = self._ranks.reports(lambda: own | (more or {}))
        for subject in reports[0]:
            values = [str(report[subject]) for report in reports]
            usual, odd = majority(values)
            if odd:
                raise RuntimeError(
                    f"{named(odd)} and {named(usual)} differ in {subject}: {values[odd[0]]}, "
                    f"against {values[usual[0]]}. {_ADVICE[subject]}."
                )

    def compare_models(self, action: str, advice: str) -> None:
        self.agree(action)
        try:
            self._model = replicas.check(self._trainer.model, self._ranks)
        except RuntimeError as error:
            error.args = (f"{error} {advice}.",)
            raise

    def begin(self, checkpoint: str | None) -> None:
        """The model has its weights by now."""
        args = self._trainer.args
        names = "seed", "train_batch_size", "gradient_accumulation_steps", "max_grad_norm"
        self.agree("begin", {"their settings": {name: getattr(args, name) for name in names}})
        self.compare_models("begin", "Call transformers.set_seed before making the model")
        if checkpoint is not None:
            self.resumed = Position.load(checkpoint)
            self._require_same_run(self.resumed, checkpoint)

    def _require_same_run(self, position: Position, checkpoint: str) -> None:
        args = self._trainer.args
        if args.ignore_data_skip:
            problem = "the resumed run would repeat batches"
            raise settings.refusal("ignore_data_skip", problem, "Leave it False")
        for name, stored, own in (
            ("per_device_train_batch_size", position.batch_size, args.train_batch_size),
            (
                "gradient_accumulation_steps times the world size",
                position.micro_batches,
                args.gradient_accumulation_steps,
            ),
            ("seed", position.seed, args.seed),
        ):
            if stored != own:
                raise ValueError(f"{name} was {stored} for {checkpoint}, and is {own} now.")
        if position.model != self._model:
            raise ValueError(
                f"The model that was loaded from {checkpoint} is not the one that was saved. What "
                "the checkpoint leaves out, such as an adapter's base model and its buffers, must "
                "be as it was."
            )
        if position.contract != samebits.contract.CONTRACT_VERSION:
            warnings.warn(
                f"{checkpoint} was written under contract {position.contract}. Later steps follow "
                f"contract {samebits.contract.CONTRACT_VERSION}.",
                stacklevel=2,
            )

    def begin_epoch(self, loader: Any, number: int) -> Epoch:
        args = self._trainer.args
        seed = args.seed if args.data_seed is None else args.data_seed
        self.epoch = self.resumed.replay(loader, seed) if self.resumed else None
        self.resumed = None
        if self.epoch is None or self.epoch.number != number:
            self.epoch = Epoch(loader, number, seed)
        return self.epoch

    def position(self) -> Position:
        args, epoch = self._trainer.args, self.epoch
        batches = (epoch.has_ended, epoch.taken, epoch.digest) if epoch else (False, 0, "")
        return Position(
            samebits.contract.CONTRACT_VERSION,
            args.train_batch_size,
            args.gradient_accumulation_steps,
            args.seed,
            epoch.number if epoch else 0,
            *batches,
            self._model,
        )

    def accumulate(self, model: Any, training_step: Callable[[], Tensor]) -> Tensor:
        """Keeps a micro-batch until the step's last, and then gives the whole step's loss."""
        trainer = self._trainer
        self._micro_batches.append(training_step)
        if not trainer.accelerator.sync_gradients:
            return torch.zeros((), device=trainer.args.device)
        micro_batches, self._micro_batches = self._micro_batches, []
        return self._step(model, micro_batches).to(torch.float32).to(trainer.args.device)

    def _step(self, model: Any, micro_batches: list[Callable[[], Tensor]]) -> Tensor:
        trainer = self._trainer
        if self.epoch is None:
            raise settings.refusal(
                type(trainer).__name__, "it has a training loop of its own", "Use the Trainer's"
            )
        settings.require_own_parameters(trainer)
        rates = [float(group.get("lr") or 0) for group in trainer.optimizer.param_groups]
        batches = fingerprint([self.epoch.digest, len(micro_batches)])[:16]
        self.agree("train", {"their batches": batches, "their learning rates": rates})
        # A rank without work would not get to these in `training_step`.
        model.train()
        if callable(getattr(trainer.optimizer, "train", None)):
            trainer.optimizer.train()
        if trainer.accelerator.scaler is not None:
            trainer.accelerator.scaler.scale(torch.ones((), device=trainer.args.device))
        held = held_by([trainer, *model.modules()])

        def compute(training_step: Callable[[], Tensor]) -> Tensor:
            own = Generators(torch.initial_seed(), held, [streams.PYTHON, streams.NUMPY])
            with own.in_use(), collectives.forbidden(_NO_COLLECTIVES):
                return training_step().detach()

        with Generators((trainer.args.seed, "step", trainer.state.global_step)).in_use():
            # The trainer has weighted each loss, by its share of the labels or of the step.
            return gradients.backward(
                model, compute, micro_batches, None, self._ranks, is_mean=False
            )

    def evaluating(self) -> contextlib.AbstractContextManager[None]:
        trainer = self._trainer
        name = trainer.args.seed, "evaluation", trainer.state.global_step
        return Generators(name, held_by([trainer, *trainer.model.modules()])).in_use()
