"""Prints the fingerprints of a Faster R-CNN's training step and of transforms on byte images.

The arguments are the number of threads, and "first" to import torchvision before `enable()`.
"""

import sys
import warnings

import torch

import samebits

if "first" in sys.argv:
    import torchvision  # noqa: F401
with warnings.catch_warnings():
    warnings.filterwarnings("error", "(?s).*Overriding")
    samebits.enable()
    from torchvision import io, ops, tv_tensors
    from torchvision.models.detection import FasterRCNN, anchor_utils
    from torchvision.transforms import v2


def training_step():
    layers = torch.nn.Conv2d(3, 16, 5, 4), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3, 2)
    backbone = torch.nn.Sequential(*layers)
    backbone.out_channels = 16
    model = FasterRCNN(
        backbone,
        3,
        min_size=96,
        max_size=128,
        rpn_anchor_generator=anchor_utils.AnchorGenerator(((16, 32, 64),)),
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 3, 2),
        box_batch_size_per_image=32,
        rpn_post_nms_top_n_test=40,
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    images = [torch.rand(3, 60, 80), torch.rand(3, 75, 50)]
    boxes = torch.tensor([[3.0, 5, 30, 41], [20, 22, 47, 55]])
    losses = model(images, [{"boxes": boxes, "labels": torch.tensor([1, 2])}] * 2)
    sum(losses.values()).backward()
    optimizer.step()
    found = model.eval()(images)
    assert len(found[0]["boxes"]) and backbone[0].weight.grad.any()
    return losses, model, found


def transformed():
    pipeline = v2.Compose(
        [
            v2.RandomResizedCrop(56),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
            v2.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10, v2.InterpolationMode.BILINEAR),
            v2.RandomPerspective(p=1),
            v2.ElasticTransform(sigma=2),
            v2.GaussianBlur(5),
            v2.Resize(71, v2.InterpolationMode.BICUBIC),
            v2.JPEG((50, 90)),
            v2.Resize(40, antialias=False),
        ]
    )
    finish = v2.Compose([v2.ToDtype(torch.float32, True), v2.Normalize([0.4] * 3, [0.2] * 3)])
    for _ in range(3):
        image = torch.randint(256, (3, 90, 120), dtype=torch.uint8)
        image = io.decode_image(io.encode_png(io.decode_image(io.encode_jpeg(image))))
        boxes = tv_tensors.BoundingBoxes([[9.0, 8, 70, 60]], format="XYXY", canvas_size=(90, 120))
        image, boxes = pipeline(tv_tensors.Image(image), boxes)
        yield image, boxes, finish(v2.RandAugment(8)(image))


torch.set_num_threads(int(sys.argv[1]))
torch.manual_seed(0)
print(samebits.fingerprint(training_step()))
print(samebits.fingerprint(list(transformed())))
