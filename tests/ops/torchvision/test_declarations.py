"""How the declarations reach a library's ops, shown on a stand-in for torchvision."""

import pytest
import torch

import samebits
from samebits.dispatch.core import catalogue
from samebits.evidence.golden import records
from samebits.ops.define.declare import Kind
from support.processes.alone import run_alone

NMS = "nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
ROI_POOL = """roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height,
    SymInt pooled_width) -> (Tensor, Tensor)"""


def test_each_that_computes_has_fingerprints():
    entries = catalogue.libraries().items()
    kinds = {name: entry.declarations["dense"].kind for name, entry in entries}
    computing = {name for name, kind in kinds.items() if kind in (Kind.EXACT, Kind.FORMULA)}
    assert computing == {name.partition("/")[0] for name in records.read() if "::" in name}


def defined_before_and_after_enable():
    library, ops = torch.library.Library("torchvision", "DEF"), torch.ops.torchvision

    def define(schema, stock, key="CPU", library=library):
        library.impl(library.define(schema), lambda *args: stock, key)

    define(NMS, torch.tensor([7]))
    samebits.enable()
    define(ROI_POOL, (torch.zeros(()),) * 2)
    define("novel(Tensor x) -> Tensor", torch.zeros(()))
    x, boxes = torch.ones(1, 1, 2, 2, dtype=torch.bfloat16), torch.tensor([[0.0, 0, 0, 1, 1]] * 2)
    assert ops.nms(boxes[:, 1:], torch.ones(2), 0.5).tolist() == [0]
    with torch.autocast("cpu"):
        maxima, places = ops.roi_pool(x, boxes, 1.0, 1, 1)
    assert (maxima.dtype, places.dtype) == (torch.bfloat16, torch.int32)
    with pytest.raises(RuntimeError, match="batch index"):
        ops.roi_pool(x.float(), boxes + 1, 1.0, 1, 1)
    with pytest.raises(samebits.UnsupportedOpError, match="torchvision::novel"):
        ops.novel(x)

    # Older versions register their image ops as composites.
    images, data = torch.library.Library("image", "DEF"), torch.zeros(3, dtype=torch.uint8)
    define("_is_compiled_against_turbo() -> bool", False, "CompositeImplicitAutograd", images)
    define("decode_image(Tensor data, int mode) -> Tensor", data, "", images)
    assert torch.ops.image.decode_image(data, 0) is data
    with pytest.raises(samebits.UnsupportedOpError, match="libjpeg"):
        torch.ops.image.decode_image(torch.tensor([255, 216, 255], dtype=torch.uint8), 0)

    samebits.disable()
    assert ops.nms(boxes[:, 1:], torch.ones(2), 0.5).tolist() == [7]


def test_a_library_may_be_loaded_before_or_after_enable():
    run_alone(defined_before_and_after_enable)
