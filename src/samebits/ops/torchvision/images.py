"""Image files. Their ops take and give bytes, but a JPEG's pixels depend on the library."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, untouched

_JPEG_SIGNATURE = [0xFF, 0xD8, 0xFF]


@untouched("image::decode_png", "image::decode_gif", "image::decode_webp")
def decode(*args: Any) -> Defer:
    """The format's own decoder, which works in integers."""
    return Defer()


@untouched("image::encode_png")
def encode_png(*args: Any) -> Defer:
    """Lossless: the file holds the same pixels everywhere, though zlib chooses its bytes."""
    return Defer()


@untouched("image::decode_jpeg", "image::encode_jpeg")
def jpeg(*args: Any) -> Defer:
    """libjpeg-turbo's accurate integer transform. A torchvision with another libjpeg is refused."""
    if not torch.ops.image._is_compiled_against_turbo():
        raise NotImplementedError("this torchvision's libjpeg gives other pixels than turbo's")
    return Defer()


@untouched("image::decode_image")
def decode_image(data: Tensor, *args: Any) -> Defer:
    """The decoder that the first bytes name."""
    return jpeg() if data.flatten()[:3].tolist() == _JPEG_SIGNATURE else Defer()


@untouched("image::decode_jpegs_cuda")
def decode_for_gpu(files: Sequence[Tensor], mode: int, device: torch.device) -> list[Tensor]:
    """Decodes on the CPU, since nvJPEG gives other pixels."""
    return [torch.ops.image.decode_jpeg(data, mode).to(device) for data in files]


@untouched("image::encode_jpegs_cuda")
def encode_for_gpu(images: Sequence[Tensor], quality: int) -> list[Tensor]:
    """Encodes on the CPU, since nvJPEG gives other bytes."""
    return [torch.ops.image.encode_jpeg(x.cpu(), quality).to(x.device) for x in images]
