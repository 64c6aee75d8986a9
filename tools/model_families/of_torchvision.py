"""A family is a module of `torchvision.models`. Its model is that with the fewest parameters."""

import collections
import functools

import torch
from passes import backward
from torchvision import models
from torchvision.models import detection, video

SIDES = {"alexnet": 64, "inception": 80, "optical_flow.raft": 128}
DETECTOR = {"min_size": 64, "max_size": 64, "num_classes": 2}
TWO_STAGES = DETECTOR | {"rpn_post_nms_top_n_train": 4, "rpn_post_nms_top_n_test": 2}
OPTIONS = {
    "inception": {"aux_logits": False, "init_weights": False},
    "googlenet": {"init_weights": False},
    "detection.faster_rcnn": TWO_STAGES,
    "detection.keypoint_rcnn": TWO_STAGES,
    "detection.mask_rcnn": TWO_STAGES,
    "detection.fcos": DETECTOR | {"score_thresh": 0.0},
    "detection.retinanet": DETECTOR | {"score_thresh": 0.0},
    "detection.ssdlite": {"num_classes": 2},
}
# Their smallest published models are large, or need large inputs.
TINY = {
    "vision_transformer": lambda: models.VisionTransformer(32, 8, 1, 2, 16, 32),
    "maxvit": lambda: models.MaxVit((32, 32), 8, 2, [8, 16], [1, 1], 4, 0.1),
    "video.mvit": lambda: video.MViT(
        (32, 32),
        8,
        [video.mvit.MSBlockConfig(1, 8, 8, [3, 3, 3], [3, 3, 3], [1, 2, 2], [1, 2, 2])] * 2,
        *(True, False, True, True),
    ),
    "detection.ssd": lambda: detection.ssd.SSD(
        torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8)),
        detection.anchor_utils.DefaultBoxGenerator([[2]]),
        (32, 32),
        2,
    ),
    "video.s3d": lambda: video.S3D().features,
}


def _parameters(name):
    return min(weights.meta["num_params"] for weights in models.get_model_weights(name))


def _build(family, name):
    if family in TINY:
        return TINY[family]()
    has_backbone = family.startswith(("detection", "segmentation"))
    options = {"weights_backbone": None} if has_backbone else {}  # or it is downloaded
    return models.get_model(name, **options, **OPTIONS.get(family, {}))


def _run(family, name):
    model, side = _build(family, name), SIDES.get(family, 32)
    inputs = [torch.rand(2, 3, *[8] * family.startswith("video"), side, side)]
    if family.startswith("optical_flow"):
        inputs = [inputs[0][:1], inputs[0][1:], 2]
    if not family.startswith("detection"):
        return backward(model(*inputs))
    target = {
        "boxes": torch.tensor([[2.0, 3, 20, 25]]),
        "labels": torch.tensor([1]),
        "masks": torch.ones(1, side, side, dtype=torch.uint8),
        "keypoints": torch.tensor([9.0, 9, 1]).repeat(1, 17, 1),
    }
    images = list(inputs[0])[: 2 if family.endswith("ssdlite") else 1]  # batch norm needs two
    backward(model(images, [target] * len(images)))
    with torch.no_grad():
        model.eval()(images[:1])


def families():
    names = collections.defaultdict(list)
    for name in models.list_models(exclude="quantized_*"):  # those run on FBGEMM or QNNPACK
        module = models.get_model_builder(name).__module__
        names[module.removeprefix("torchvision.models.")].append(name)
    return {
        family: functools.partial(_run, family, min(names[family], key=_parameters))
        for family in sorted(names)
    }
