"""A family is a package of `transformers.models`, and its model is the one with the most to run.

Sizes and inputs are tried on stock PyTorch first, so that no fault of ours is passed over. A tower
that the model's inputs do not reach, such as an image encoder beside text, is run by itself.
"""

import contextlib
import copy
import functools
import operator
import traceback
from pathlib import Path

import huggingface_hub.constants
import torch
import transformers
from hugging_face import inputs, shrinking, table
from passes import backward
from transformers import LlamaModel  # noqa: F401  what all models import, before a child forks
from transformers.models.auto import configuration_auto, modeling_auto

import samebits

TASKS = """IMAGE_TEXT_TO_TEXT SPEECH_SEQ_2_SEQ SEQ_TO_SEQ_CAUSAL_LM MASKED_LM CAUSAL_LM CTC
    OBJECT_DETECTION UNIVERSAL_SEGMENTATION SEMANTIC_SEGMENTATION DEPTH_ESTIMATION"""
MOST_PARAMETERS = 30_000_000


class NotTiny(Exception):
    """The rules and the table give no configuration and inputs that run on stock."""


class RunsInPart(Exception):
    """The model itself ran, but not all of its towers, or not its generation."""


@functools.cache
def _class_names():
    """For each package, the classes that the automatic ones stand for, the best first."""
    tables = {k: v for k, v in vars(modeling_auto).items() if k.endswith("_MAPPING_NAMES")}
    first = [f"MODEL_FOR_{task}_MAPPING_NAMES" for task in TASKS.split()] + ["MODEL_MAPPING_NAMES"]
    found = {}
    for title in dict.fromkeys([*first, *tables]):
        for kind, names in tables[title].items() if title.startswith("MODEL") else ():
            package = configuration_auto.model_type_to_module_name(kind)
            is_part = kind.replace("-", "_") != package
            found.setdefault(package, []).append(
                (is_part, names if isinstance(names, str) else names[0])
            )
    return {
        k: [name for _, name in sorted(v, key=operator.itemgetter(0))] for k, v in found.items()
    }


@contextlib.contextmanager
def _staying_tiny():
    total = 0

    def count(module, name, parameter):
        nonlocal total
        total += 0 if parameter is None else parameter.numel()
        if total > MOST_PARAMETERS:
            raise MemoryError(f"{type(module).__name__}.{name}{list(parameter.shape)} is too much")

    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def _built(family, size):
    kind = getattr(transformers, table.CLASSES.get(family) or _class_names()[family][0])
    torch.manual_seed(0)
    config = kind.config_class(**copy.deepcopy(table.ARGUMENTS.get(family, {})))
    shrinking.shrink(config, size, {})
    for path, value in table.FIELDS.get(family, {}).items():
        *owners, name = path.split(".")
        setattr(functools.reduce(getattr, owners, config), name, value)
    with _staying_tiny():
        return kind(config)


def _train(model, arguments):
    backward(model.train()(**arguments))


def _learn(model, arguments):
    model.train()(**arguments).loss.backward()


def _generate(model, arguments):
    model.eval().generate(**arguments, max_new_tokens=2)


def _prompts(model, arguments):
    prompt = {k: v for k, v in arguments.items() if k != "decoder_input_ids"}
    if model.config.is_encoder_decoder and model.generation_config.decoder_start_token_id is None:
        prompt["decoder_start_token_id"] = 1
    return prompt | {"min_new_tokens": 2, "do_sample": True}, prompt, arguments


def _first_that_runs(step, model, candidates):
    errors = []
    for arguments in candidates:
        try:
            step(model, arguments)
        except Exception as error:
            errors.append(_described(error))
        else:
            return arguments
    # A guess of the wrong shape is the commonest cause, and the least telling.
    telling = [text for text in errors if "values to unpack" not in text]
    raise NotTiny(f"{type(model).__name__} {(telling or errors or ['has no known input'])[0]}")


def _described(error):
    if isinstance(error, NotTiny):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if "modeling_" in Path(frame.filename).name]
    return f"line {lines[-1]}: {error}" if lines else repr(error)


def _is_idle(tower):
    trained = [p for p in tower.parameters() if p.requires_grad]
    return trained and all(p.grad is None for p in trained)


def _rehearse(model):
    """The steps that run, each with a module's name and its arguments, and the others' errors."""
    steps, errors = [], []

    def attempt(step, name, candidates):
        try:
            steps.append(
                (step, name, _first_that_runs(step, model.get_submodule(name), candidates))
            )
        except NotTiny as error:
            errors.append(str(error))

    attempt(_train, "", inputs.candidates(model, table.INPUTS))
    if steps:
        with contextlib.suppress(NotTiny):  # many models have no loss of their own
            labelled = inputs.with_labels(model, steps[0][2])
            steps.append((_learn, "", _first_that_runs(_learn, model, labelled)))
    if steps and model.can_generate():
        attempt(_generate, "", _prompts(model, steps[0][2]))
    for name, tower in model.named_modules() if steps else ():
        is_model = isinstance(tower, transformers.PreTrainedModel)
        if is_model and type(tower).forward is not torch.nn.Module.forward and _is_idle(tower):
            attempt(_train, name, inputs.candidates(tower, table.INPUTS))
    return steps, errors


@functools.cache
def _plan(family):
    """The size at which most runs on stock, its steps, and the errors of those that do not run."""
    plans = []
    for size in shrinking.SIZES:
        try:
            plans.append((size, *_rehearse(_built(family, size))))
        except Exception as error:
            plans.append((size, [], [_described(error)]))
        if not plans[-1][2] or sum(bool(steps) for _, steps, _ in plans) == 2:
            break
    return max(plans, key=lambda plan: len(plan[1]))


def _run(family):
    with samebits.stock():
        size, steps, errors = _plan(family)
    if not steps:
        raise NotTiny(errors[0])
    model = _built(family, size)
    for step, name, arguments in steps:
        step(model.get_submodule(name), arguments)
    if errors:
        raise RunsInPart(errors[0])


def families():
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # some defaults name a checkpoint
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    root = Path(transformers.models.__file__).parent
    names = {path.parent.name for path in root.glob("*/modeling_*.py")} - {"auto"}
    return {name: functools.partial(_run, name) for name in sorted(names)}
