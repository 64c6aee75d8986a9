"""A family is a class of diffusers: a model, or a scheduler, which takes a few steps.

A model's configuration is its default one, shrunk by the names of its settings. Its inputs too are
chosen by their names.
"""

import functools
import inspect
import re

import diffusers
import torch
from diffusers_exceptions import INPUTS, SETTINGS
from passes import backward

HEADS, TOKENS, TEXT, SIDE = 2, 8, 32, 8
LAYERS = r"layers(_per_block)?$|depths?$|num_\w*blocks$"
WIDTHS = "hidden_size", "dim", "model_dim", "embed_dim", "dit_dim", "token_dim", "d_model"
PARTS = "Multi|MotionAdapter|XSAdapter"  # they only hold other models, or layers for one


def _defaults(function):
    return {name: p.default for name, p in inspect.signature(function).parameters.items()}


def _first(config, *names):
    return next((config[name] for name in names if isinstance(config.get(name), int)), None)


def _shrunk(defaults):
    """Heads keep their size, which the rotary embeddings' settings have to add up to."""
    heads = _first(defaults, "num_attention_heads", "num_heads", "n_heads", "nheads", "dit_heads")
    size = _first(defaults, "attention_head_dim")
    width = heads and (heads * size if size else _first(defaults, *WIDTHS))
    for name, value in defaults.items():
        if isinstance(value, (list, tuple)) and value and all(type(x) is int for x in value):
            if re.search(LAYERS, name):
                yield name, [1] * len(value)
            elif name.endswith("channels") and max(value) > 128:
                yield name, [min(32 * -(-x // min(value)), 128) for x in value]
        elif type(value) is not int:
            continue
        elif re.search(LAYERS, name):
            yield name, min(value, 1)
        elif name.endswith("heads"):
            yield name, min(value, HEADS)
        elif value == width:
            yield name, width // heads * HEADS
        elif name in ("ch", "channels", "base_dim", "base_channels", "decoder_base_dim"):
            yield name, 32
        elif value >= 512 and re.search(r"dim|size|channels", name) and "sample" not in name:
            yield name, TEXT


def _ids(count, axes):
    return torch.arange(count * axes).view(count, axes).float() % 3


def _sample(name, config, parameters):
    """The first input: tokens, a sound, an image or a video."""
    channels = _first(config, "in_channels", "io_channels", "audio_channels", "in_visual_dim") or 3
    if {"img_ids", "img_shapes", "video_coords"} & parameters.keys():
        return torch.randn(1, 4, channels)
    is_coder = re.search("Autoencoder|VAE|VQ", name)
    if re.search("1D|Audio|Oobleck", name):
        return torch.randn(1, channels, 4096 if is_coder else 32)
    is_video = re.search("3D|Video|Wan|Qwen|Mochi|Magvit|Cosmos|Allegro|Motion|VidTok", name)
    side = 32 if is_coder else SIDE
    return torch.randn(1, channels, *[1 if is_coder else 2] * bool(is_video), side, side)


def _inputs(name, config, parameters):
    text = _first(
        config,
        *("caption_channels", "encoder_hid_dim", "joint_attention_dim", "text_embed_dim"),
        *("text_dim", "cap_feat_dim", "context_in_dim", "cond_token_dim", "cross_attention_dim"),
    )
    axes, sample = len(config.get("axes_dims_rope") or "xyz"), _sample(name, config, parameters)
    size = torch.tensor([[64.0, 64]])
    found = {
        next(iter(parameters)): sample,
        "timestep": torch.tensor([5]),
        "r_timestep": torch.tensor([3]),
        "encoder_hidden_states": torch.randn(1, TOKENS, text or TEXT),
        "encoder_attention_mask": torch.ones(1, TOKENS, dtype=torch.bool),
        "pooled_projections": torch.randn(1, _first(config, "pooled_projection_dim") or TEXT),
        "img_ids": _ids(4, axes),
        "txt_ids": _ids(TOKENS, axes),
        "img_shapes": [(1, 2, 2)],
        "controlnet_cond": torch.randn(1, 3, 64, 64) if "sample" in parameters else sample,
        "sample_posterior": True,
        **dict.fromkeys(("original_size", "target_size", "crop_coords"), size),
    }
    if config.get("guidance_embeds"):
        found["guidance"] = torch.tensor([3.5])
    return {key: value for key, value in found.items() if key in parameters}


def _exceptions(table, name):
    rows = (row for pattern, row in table.items() if re.match(pattern, name))
    return {key: value for row in rows for key, value in row.items()}


def _given_inputs(name, first="first"):
    given = _exceptions(INPUTS, name).items()
    return {
        first if key == "first" else key: torch.rand(x) if isinstance(x, tuple) else x
        for key, x in given
    }


def _run_model(name):
    kind = getattr(diffusers, name)
    model = kind(**dict(_shrunk(_defaults(kind.__init__))) | _exceptions(SETTINGS, name))
    parameters = _defaults(model.forward)
    inputs = _inputs(name, model.config, parameters) | _given_inputs(name, next(iter(parameters)))
    backward(model(**inputs))


def _run_scheduler(name):
    scheduler = getattr(diffusers.schedulers, name)(**_exceptions(SETTINGS, name))
    scheduler.set_timesteps(2 if re.match("SCM|ConsistencyDecoder", name) else 6)
    has_tokens = re.match("Amused|BlockRefinement|DiscreteDDIM|EntropyBound|VQ", name)
    x = torch.full((1, 8), 7) if has_tokens else torch.randn(1, 4, SIDE, SIDE)
    step = scheduler.step_pred if name.startswith("ScoreSde") else scheduler.step
    has_end = re.match("SCM|DDPMWuerstchen", name)  # the last time is only arrived at
    for t in scheduler.timesteps[: -1 if has_end else None]:
        x = getattr(scheduler, "scale_model_input", lambda x, _: x)(x, t)
        predicted = torch.randn(1, 8, 8).log_softmax(1) if has_tokens else x.sin()
        t = t[None] if re.match("DDPMWuerstchen|ScoreSde", name) else t
        predicted = predicted.repeat(1, 1, 1, 2) if name.startswith("Piflow") else predicted
        x = (step(predicted, timestep=t, sample=x, **_given_inputs(name)))[0]


def families():
    found = {}
    for name in dir(diffusers.models):
        kind = getattr(diffusers, name, None)
        is_model = isinstance(kind, type) and issubclass(kind, diffusers.ModelMixin)
        if is_model and "forward" in vars(kind) and not re.search(PARTS, name):
            found[name] = functools.partial(_run_model, name)
    for name in dir(diffusers.schedulers):
        if name.endswith("Scheduler"):
            found[name] = functools.partial(_run_scheduler, name)
    return found
