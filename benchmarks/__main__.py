"""Times stock PyTorch and samebits in turn, in one process, and prints the ratios."""

import argparse
import contextlib
import json
import platform
import re
import time
from pathlib import Path

import kernels
import memory
import models
import torch
from rich.console import Console
from rich.table import Table

import samebits
from samebits.primitives import cpu

ROUNDS = 3
SECONDS_A_TURN = 0.25


def best_time(work):
    """The shortest of as many calls as fit in a turn."""
    times, deadline = [], time.perf_counter() + SECONDS_A_TURN
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(case):
    torch.manual_seed(0)
    work = case.prepare()
    reference = case.reference() if case.reference else work
    stock, ours = [], []
    for _ in range(ROUNDS):
        with samebits.enabled() if case.reference else contextlib.nullcontext():
            stock.append(best_time(reference))
        with samebits.enabled():
            cpu.native.take_tier_counts()
            ours.append(best_time(work))
            outputs, undecided, _ = cpu.native.take_tier_counts()
    return {
        "work": case.name,
        "stock_ms": 1e3 * min(stock),
        "samebits_ms": 1e3 * min(ours),
        "ratio": min(ours) / min(stock),
        "target": case.target,
        "left_first_tier": undecided / max(outputs, 1),
    }


def hardware():
    described = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", described.read_text()) if described.exists() else []
    info = samebits.info()
    processor = names[0] if names else platform.processor()
    return f"{processor}, {info['kernels']}, {info['threads']} threads, PyTorch {info['torch']}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the work that matches")
    parser.add_argument("--json", type=Path, help="write the results here")
    options = parser.parse_args()
    console = Console(width=120)

    columns = "work", "stock ms", "samebits ms", "times stock", "target", "left tier 1"
    table, rows = Table(*columns, title=hardware(), box=None), []
    for case in (*models.CASES, *kernels.CASES):
        if re.search(options.k, case.name):
            with console.status(case.name):
                rows.append(row := measure(case))
            times = (f"{row[key]:.2f}" for key in ("stock_ms", "samebits_ms", "ratio"))
            target = (
                f"{case.target}{' missed' * (row['ratio'] > case.target)}" if case.target else ""
            )
            table.add_row(case.name, *times, target, f"{row['left_first_tier']:.3%}")
    console.print(table)

    table, peaks = Table("work", "stock MB", "samebits MB", "times stock", box=None), []
    for name in memory.CASES:
        if re.search(options.k, name):
            with console.status(name):
                stock, ours = memory.peaks(name)
            peaks.append({"work": name, "stock_mb": stock, "samebits_mb": ours})
            table.add_row(name, f"{stock:.0f}", f"{ours:.0f}", f"{ours / stock:.2f}")
    start_up = memory.start_up() if re.search(options.k, "start-up") else None
    if peaks:
        console.print(table)
    if start_up:
        console.print("enable() takes {:.2f} s at first, and {:.3f} s after that".format(*start_up))
    if options.json:
        results = {"hardware": hardware(), "time": rows, "memory": peaks, "start_up": start_up}
        options.json.write_text(json.dumps(results))


main()
