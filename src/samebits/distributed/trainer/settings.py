"""The settings of a trainer: those that are refused, and those that hide the other ranks."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from samebits.distributed.ranks import Ranks
from samebits.errors import UnsupportedOpError

_REPLICATE = "Keep a whole copy of the model on every rank"


def refusal(setting: str, problem: str, way_out: str) -> UnsupportedOpError:
    return UnsupportedOpError(
        f"samebits.distributed.prepare cannot honour {setting}: {problem}. {way_out}."
    )


def _problems(trainer: Any) -> Iterator[tuple[str, str, str]]:
    args, accelerator = trainer.args, trainer.accelerator
    if args.deepspeed or trainer.is_deepspeed_enabled:
        yield "deepspeed", "it sums the gradients by itself", _REPLICATE
    if args.fsdp or trainer.is_fsdp_enabled:
        yield "fsdp", "each rank rounds its own gradient", _REPLICATE
    if getattr(trainer, "is_distributed_loading_by_transformers", False):
        yield "tp_plan or distributed_config", "the model is sharded", _REPLICATE
    for config in args.parallelism_config, accelerator.parallelism_config:
        if config is not None and config.total_size > config.dp_replicate_size:
            yield "parallelism_config", "it shards the model or the sequences", _REPLICATE
    kind = accelerator.distributed_type.value
    if kind in ("XLA", "MEGATRON_LM") or "sagemaker" in args.parallel_mode.value:
        yield f"{kind} in {args.parallel_mode}", "it has its own collectives", "Use torchrun"
    if args.n_gpu > 1:
        problem = "DataParallel splits each batch by the number of GPUs"
        yield f"n_gpu={args.n_gpu}", problem, "Start one process for each GPU, with torchrun"
    if args.auto_find_batch_size:
        problem = "the batch size would depend on the machine's memory"
        yield "auto_find_batch_size", problem, "Set per_device_train_batch_size"
    if accelerator.split_batches:
        problem = "the size of a micro-batch would depend on the world size"
        yield "split_batches", problem, "Give each device's size as per_device_train_batch_size"
    if args.dataloader_num_workers > 1 and not args.dataloader_in_order:
        yield "dataloader_in_order=False", "the batches would follow timing", "Leave it True"
    optimizer = getattr(args.optim, "value", args.optim)
    if optimizer.endswith(("lomo", "layerwise")):
        problem = "it changes the weights during the backward pass"
        yield f"optim={optimizer!r}", problem, "Choose an optimiser that steps afterwards"
    if args.enable_jit_checkpoint:
        problem = "a signal reaches the ranks at different points of a step"
        yield "enable_jit_checkpoint", problem, "Use save_steps"
    if getattr(args, "steps_per_generation", None):  # TRL's trainers that sample
        problem = "the trainer keeps its samples from one micro-batch for the next"
        yield "steps_per_generation", problem, "Leave it unprepared, at a fixed world size"
    if trainer.hp_search_backend is not None:
        problem = "rank 0 runs the trials by itself"
        yield "hyperparameter_search", problem, "Prepare one trainer for each trial"


def require_supported(trainer: Any, ranks: Ranks) -> None:
    for problem in _problems(trainer):
        raise refusal(*problem)
    started = max(ranks.size, int(os.environ.get("WORLD_SIZE", 1)))
    if not started == ranks.size == trainer.args.world_size:
        raise refusal(
            f"world_size={trainer.args.world_size}",
            f"{started} processes were started, and the process group has {ranks.size}",
            "Start them with torchrun, and without GPUs pass use_cpu=True",
        )


def require_own_parameters(trainer: Any) -> None:
    own = set(map(id, trainer.model.parameters()))
    for group in trainer.optimizer.param_groups:
        for x in group["params"]:
            if x.requires_grad and id(x) not in own:
                problem = f"it trains a parameter of shape {list(x.shape)} outside the model"
                raise refusal("the optimizer", problem, "Make that a part of the model")


@contextlib.contextmanager
def as_one_process(trainer: Any) -> Iterator[None]:
    """Shows transformers and accelerate one process, which accumulates the whole global batch.

    So they wrap no model, shard and pad no batch, gather nothing and scale no loss. Each rank keeps
    its index, by which one of them writes the files and logs.
    """
    args, accelerator = trainer.args, trainer.accelerator
    changes = [
        (args, "gradient_accumulation_steps", args.gradient_accumulation_steps * args.world_size),
        (accelerator.dataloader_config, "dispatch_batches", False),  # or only rank 0 would read
    ]
    # All instances of each of these two classes have one state, which accelerate's functions read.
    for state in args.distributed_state, accelerator.state:
        changes.append((state, "num_processes", 1))
        changes.append((state, "distributed_type", type(state.distributed_type).NO))
    with contextlib.ExitStack() as stack:
        for owner, name, value in changes:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
