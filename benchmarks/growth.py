"""Checks that time and memory grow as stock's do when the data are ten times as large.

Each case runs at both sizes on one thread, in one process with stock and in another with samebits.
Memory is the peak above what the process held before the inputs were made, as Linux reports it.
"""

import argparse
import functools
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from rich.console import Console
from rich.table import Table

import samebits

MOST_TIME, MOST_MEMORY = 2.0, 1.5  # our growth over stock's, or over 10 if that is more
COLUMNS = "Work", "Time: stock", "samebits", "Memory: stock", "samebits", "Peak over stock's", ""


def side(length, scale):
    return round(length * scale**0.5)


def with_gradients(function, *inputs):
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    return lambda: torch.autograd.grad(function(*inputs).sum(), leaves)


def on_a_square(function, length=400):
    return lambda k: functools.partial(function, torch.randn(side(length, k), side(length, k)))


def graph_product(k):
    nodes, degree = 20_000 * k, 10
    starts, columns = torch.arange(nodes + 1) * degree, torch.randint(nodes, (nodes * degree,))
    a = torch.sparse_csr_tensor(
        starts, columns, torch.randn(len(columns)), (nodes, nodes), check_invariants=False
    )
    return functools.partial(torch.mm, a, torch.randn(nodes, 32))


def warp(k):
    n = side(256, k)
    grid = F.affine_grid(torch.eye(2, 3)[None] * 0.9, [1, 8, n, n], align_corners=False)
    sample = functools.partial(F.grid_sample, align_corners=False)
    return with_gradients(sample, torch.randn(1, 8, n, n), grid)


def gathering(k):
    x, index = torch.randn(2000 * k, 512), torch.randint(512, (2000 * k, 64))
    return with_gradients(lambda x, index: x.gather(1, index), x, index)


CASES = {
    "matrix product": on_a_square(lambda a: a @ a, 600),
    "sparse product": graph_product,
    "cdist": lambda k: with_gradients(torch.cdist, *torch.randn(2, side(700, k), 16)),
    "attention": lambda k: with_gradients(
        F.scaled_dot_product_attention, *torch.randn(3, 32, 1, 64 * k, 64)
    ),
    "convolution": lambda k: with_gradients(
        F.conv2d, torch.randn(4 * k, 32, 56, 56), torch.randn(32, 32, 3, 3)
    ),
    "grid_sample": warp,
    "group_norm": lambda k: with_gradients(
        lambda x, *affine: F.group_norm(x, 8, *affine),
        torch.randn(4 * k, 64, 64, 64),
        *torch.randn(2, 64),
    ),
    "cumprod": lambda k: with_gradients(lambda x: x.cumprod(1), torch.rand(4000 * k, 128) + 0.5),
    "gather": gathering,
    "sort": lambda k: torch.randn(200_000 * k).sort,
    "inv of small matrices": lambda k: torch.randn(40_000 * k, 4, 4).inverse,
    "svd of small matrices": lambda k: functools.partial(
        torch.linalg.svd, torch.randn(4000 * k, 8, 8)
    ),
    "inv of one matrix": on_a_square(torch.linalg.inv),
    "qr of one matrix": on_a_square(torch.linalg.qr),
    "fft2": on_a_square(torch.fft.fft2, 640),
    "one long fft": lambda k: functools.partial(
        torch.fft.fft, torch.randn(409_600 * k, dtype=torch.complex64)
    ),
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name):
    """Seconds and megabytes at each size."""
    torch.set_num_threads(1)
    before, figures = megabytes("VmRSS"), []
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    for scale in (1, 10):
        work, times = CASES[name](scale), []
        for _ in range(3):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
        figures.append((min(times), megabytes("VmHWM") - before))
    return figures


def compare(name):
    """The row of the table, and whether the case is within both limits."""
    runs = [[sys.executable, "-W", "ignore", __file__, "--as", m, name] for m in ("stock", "ours")]
    stock, ours = (json.loads(subprocess.check_output(run)) for run in runs)
    growth = [[run[1][i] / run[0][i] for run in (stock, ours)] for i in (0, 1)]
    passes = all(
        own <= limit * max(theirs, 10)
        for (theirs, own), limit in zip(growth, (MOST_TIME, MOST_MEMORY), strict=True)
    )
    numbers = [f"{x:.1f}" for x in (*growth[0], *growth[1], ours[1][1] / stock[1][1])]
    return (name, *numbers, "" if passes else "grows too fast"), passes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regex", nargs="?", default="", help="only the work that matches")
    parser.add_argument("--as", dest="mode", choices=["stock", "ours"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.mode:
        if options.mode == "ours":
            samebits.enable()
        return print(json.dumps(measure(options.regex)))
    results = [compare(name) for name in CASES if re.search(options.regex, name)]
    if not results:
        parser.error(f"no work matches; choose from {', '.join(CASES)}")
    table = Table(*COLUMNS, box=None, title="Growth at ten times the size")
    for row, _ in results:
        table.add_row(*row)
    Console(width=130, highlight=False).print(table)
    return sys.exit(0 if all(passes for _, passes in results) else 1)


if __name__ == "__main__":
    main()
