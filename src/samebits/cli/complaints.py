"""Five public complaints about PyTorch. Each tells what it saw on a device, and if it is right."""

from collections.abc import Callable

import torch

import samebits

Seen = tuple[str, bool]

SIZES = range(1, 1000, 37)
BIG = (2000, 2000, 64)


def row_in_a_batch(device: str) -> Seen:
    """A row of a product, alone and in its batch"""
    differ = 0
    for i in SIZES:
        a, b = torch.rand(i + 1, i, device=device), torch.rand(i, i, device=device)
        differ += not torch.equal((a @ b)[:1], a[:1] @ b)
    return f"differs for {differ} of {len(SIZES)} sizes", differ == 0


def add_with_alpha(device: str) -> Seen:
    """x.add_(y, alpha=-0.7) at each offset and length"""
    results, values = set(), (-0.0723949819803, 0.0309681110084)
    for offset in range(8):
        for length in range(1, 40):
            x, y = (torch.full((48,), value, device=device) for value in values)
            part = slice(offset, offset + length)
            results.update(x[part].add_(y[part], alpha=-0.7).tolist())
    return " or ".join(map(str, sorted(results))), results == {-0.09407266229391098}


def cancelling_product(device: str) -> Seen:
    """A product that is exactly 16 times the identity"""
    a = [
        [11041, 13359, 15023, 18177],
        [13359, 16165, 18177, 21995],
        [15023, 18177, 20453, 24747],
        [18177, 21995, 24747, 29945],
    ]
    b = [
        [29945, -24747, -21995, 18177],
        [-24747, 20453, 18177, -15023],
        [-21995, 18177, 16165, -13359],
        [18177, -15023, -13359, 11041],
    ]
    product = (torch.tensor(a).float().to(device) @ torch.tensor(b).float().to(device)).cpu()
    diagonal = ", ".join(f"{x:g}" for x in product.diagonal().tolist())
    return f"diagonal {diagonal}", torch.equal(product, 16 * torch.eye(4))


def floor_of_a_range(device: str) -> Seen:
    """arange(-5, 5, 1.4).floor() in float32 and float64"""
    ranges = (torch.arange(-5, 5, 1.4, dtype=d, device=device) for d in (torch.float, torch.double))
    results = {tuple(x.floor().int().tolist()) for x in ranges}
    shown = " or ".join(str(list(result)) for result in sorted(results))
    return shown, results == {(-5, -4, -3, -1, 0, 2, 3, 4)}


def big_norm(device: str) -> Seen:
    """norm(rand(2000, 2000, 64)), which is near 9237"""
    with samebits.enabled():  # the same numbers for both
        x = torch.rand(BIG, generator=torch.Generator().manual_seed(0), device=device)
    got = torch.norm(x).item()
    with samebits.stock():
        reference = torch.stack([part.double().square().sum() for part in x]).sum().sqrt()
    return f"{got:.3f}", got == reference.float().item()


COMPLAINTS: list[Callable[[str], Seen]] = [
    row_in_a_batch,
    add_with_alpha,
    cancelling_product,
    floor_of_a_range,
    big_norm,
]
