"""Guesses a model's inputs from the names of its parameters."""

import inspect
import itertools

import torch
from transformers import PreTrainedConfig

TOKENS = 8
_MOST_GUESSES = 24
_MAIN = """input_ids pixel_values pixel_values_videos input_features input_values past_values
    flattened_patches"""


def field(config, names, default=None):
    """The first of these that the configuration has, or else one inside it."""
    inner = [x for x in vars(config).values() if isinstance(x, PreTrainedConfig)]
    for part in config, *inner:
        for name in names.split():
            if value := vars(part).get(name):
                return value
    return default


def _pair(value):
    return tuple(value[-2:]) if isinstance(value, (list, tuple)) else (value, value)


def ids(*shape):
    return torch.randint(3, 30, shape)


def _images(config):
    channels = field(config, "num_channels in_channels", 3)
    channels = channels if isinstance(channels, int) else 3
    side = _pair(field(config, "image_size", 64))
    patch, frames = _pair(field(config, "patch_size", 16))[0], field(config, "num_frames", 2)
    area, steps = channels * patch * patch, field(config, "temporal_patch_size", 1)
    steps = steps if isinstance(steps, int) else steps[0]
    pictures = [(2, channels, *side), (2, frames, channels, *side), (2, channels, 128, 128)]
    return (
        pictures,
        [(16, area * steps), (16, channels, patch, patch), (1, 16, channels, patch, patch)],
        [(2, 16, area)],
    )


def _guesses(config):
    """For each name, the shapes of random floats, or the tensors, that it may be."""
    pictures, packed, patches = _images(config)
    width = field(config, "hidden_size d_model embed_dim", 32)
    bins = field(config, "num_mel_bins feature_projection_input_dim input_dim feature_size", 80)
    frames = 2 * field(config, "max_source_positions", 32)
    past = field(config, "context_length", 32)
    grid = [torch.tensor([[1, 4, 4]])]
    books = field(config, "num_codebooks", 1)
    return {
        "input_ids": [
            ids(2, TOKENS),
            *[ids(2 * books, TOKENS), ids(2, TOKENS, books)] * (books > 1),
        ],
        "decoder_input_ids": [ids(2, 4), *[ids(2 * books, 4)] * (books > 1)],
        "pixel_values": [*pictures, *packed, *patches],
        "pixel_values_videos": [pictures[1]],
        "hidden_states": [*packed, (2, TOKENS, width), pictures[0], (2, 64, bins)],
        "inputs_embeds": [(2, TOKENS, width)],
        "query_embeds": [(2, 4, width)],
        "input_features": [(2, 64, bins), (2, bins, min(frames, 3000))],
        "input_values": [(2, 6400), (2, 1, 6400), (2, 64, bins)],
        "past_values": [(2, past, field(config, "num_input_channels", 1)), (2, past)],
        "flattened_patches": [torch.ones(2, 4, 2 + field(config, "patch_embed_hidden_size", 32))],
        "grid_thw": grid,
        "spatial_shapes": [torch.tensor([[4, 4]] * 2)],
        "pixel_attention_mask": [torch.ones(2, 16, dtype=torch.bool)],
    }


def candidates(model, extra):
    """Keyword arguments to try, those with the most kinds of input first.

    `extra` has, by the name of a class, a function from its configuration to certain arguments.
    """
    parameters = inspect.signature(model.forward).parameters
    own = extra.get(type(model).__name__, lambda config: {})
    given = own(model.config)
    guesses = _guesses(model.config) | {name: [value] for name, value in given.items()}
    needed = [
        k
        for k, p in parameters.items()
        if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    needed += [*given, *{"grid_thw", "spatial_shapes"} & parameters.keys()]
    if "decoder_input_ids" in parameters:
        needed.append("decoder_input_ids")
    main = [name for name in _MAIN.split() if name in parameters]
    main = [name for name in main if name != "pixel_values_videos" or len(main) == 1]
    choices = [
        main,
        *([name] for name in main),
        *([k] for k in ["inputs_embeds"] if k in parameters),
    ]
    for names in dict.fromkeys(tuple(dict.fromkeys(needed + chosen)) for chosen in choices):
        options = itertools.product(*(guesses.get(name, [None]) for name in names))
        for values in itertools.islice(options, _MOST_GUESSES):
            made = [torch.rand(x) if isinstance(x, tuple) else x for x in values]
            yield {
                k: x for k, x in zip(names, made, strict=True) if x is not None or k not in given
            }


def with_labels(model, arguments):
    """These arguments with each kind of target that the model's own loss may take."""
    parameters = inspect.signature(model.forward).parameters
    batch = next((len(x) for x in arguments.values() if isinstance(x, torch.Tensor)), 2)
    classes, masks = torch.tensor([0, 1]), torch.rand(2, 32, 32).round()
    if "mask_labels" in parameters:
        yield arguments | {"mask_labels": [masks] * batch, "class_labels": [classes] * batch}
    if "return_loss" in parameters:
        yield arguments | {"return_loss": True}
    if "labels" in parameters:
        tokens = [arguments.get(name) for name in ("decoder_input_ids", "input_ids")]
        objects = {"class_labels": classes, "boxes": torch.rand(2, 4) / 4 + 0.25, "masks": masks}
        numbers = (torch.randint(2, (batch, *shape)) for shape in ([2], [], [32, 32]))
        for labels in *(x for x in tokens if x is not None), [objects] * batch, *numbers:
            yield arguments | {"labels": labels}
