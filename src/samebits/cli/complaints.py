"""Five public complaints about PyTorch. Each gives what it saw, and whether that is right."""

from collections.abc import Callable

import torch

import samebits

Seen = tuple[str, bool]


def row_in_a_batch() -> Seen:
    """A row of a product, alone and in its batch"""
    sizes, differ = range(1, 1000, 37), 0
    for i in sizes:
        a, b = torch.rand(i + 1, i), torch.rand(i, i)
        differ += not torch.equal((a @ b)[:1], a[:1] @ b)
    return f"differs for {differ} of {len(sizes)} sizes", differ == 0


def add_with_alpha() -> Seen:
    """x.add_(y, alpha=-0.7) at each offset and length"""
    results = set()
    for offset in range(8):
        for length in range(1, 40):
            x, y = (torch.full((48,), value) for value in (-0.0723949819803, 0.0309681110084))
            part = slice(offset, offset + length)
            results.update(x[part].add_(y[part], alpha=-0.7).tolist())
    return " or ".join(map(str, sorted(results))), results == {-0.09407266229391098}


def cancelling_product() -> Seen:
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
    product = torch.tensor(a).float() @ torch.tensor(b).float()
    diagonal = ", ".join(f"{x:g}" for x in product.diagonal().tolist())
    return f"diagonal {diagonal}", torch.equal(product, 16 * torch.eye(4))


def floor_of_a_range() -> Seen:
    """arange(-5, 5, 1.4).floor() in float32 and float64"""
    dtypes = torch.float32, torch.float64
    results = {tuple(torch.arange(-5, 5, 1.4, dtype=d).floor().int().tolist()) for d in dtypes}
    shown = " or ".join(str(list(result)) for result in sorted(results))
    return shown, results == {(-5, -4, -3, -1, 0, 2, 3, 4)}


def big_norm() -> Seen:
    """norm(rand(2000, 2000, 64)), which is near 9237"""
    with samebits.enabled():  # the same numbers for both
        x = torch.rand(2000, 2000, 64, generator=torch.Generator().manual_seed(0))
    got = torch.norm(x).item()
    with samebits.stock():
        reference = torch.stack([part.double().square().sum() for part in x]).sum().sqrt()
    return f"{got:.3f}", got == reference.float().item()


COMPLAINTS: list[Callable[[], Seen]] = [
    row_in_a_batch,
    add_with_alpha,
    cancelling_product,
    floor_of_a_range,
    big_norm,
]
