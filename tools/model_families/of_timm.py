"""A family is a module of `timm.models`. Its model is the one whose name suggests the least."""

import functools

import timm
import torch
from passes import backward

SIZES = "test zepto atto femto pico nano xxs xs tiny ti t0 t b0 m0 small s0 s 050 base b"
MODELS = {"byoanet": "sebotnet33ts_256", "cait": "cait_xxs24_224"}
SIDES = {"byoanet": 256, "crossvit": 240, "deepseek_vit": 28, "efficientformer": 224}
SIDES |= dict.fromkeys(("inception_resnet_v2", "inception_v3", "inception_v4"), 80)


def _rank(name):
    words = name.split("_")
    sizes = SIZES.split()
    return next((i for i, size in enumerate(sizes) if size in words), len(sizes))


def _run(family, name):
    settings = timm.get_pretrained_cfg(name)
    side = SIDES.get(family, 64)
    is_fixed = settings and settings.fixed_input_size and side != settings.input_size[-1]
    model = timm.create_model(name, num_classes=3, **{"img_size": side} if is_fixed else {})
    backward(model(torch.rand(2, 3, side, side)))


def families():
    found = {}
    for family in timm.list_modules():
        name = MODELS.get(family) or min(timm.list_models(module=family), key=_rank)
        found[family] = functools.partial(_run, family, name)
    return found
