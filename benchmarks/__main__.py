"""Times stock PyTorch and samebits in turn, in one process, and prints the ratios."""

import argparse
import contextlib
import operator
import platform
import re
import statistics
import threading
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import families
import memory
import models
import page
import single_ops
import torch
from case import require_stock
from rich.console import Console
from rich.progress import track
from rich.table import Table

import samebits
from samebits.primitives import cpu

IS_LINUX = platform.system() == "Linux"
ROUNDS = 3  # at least
SECONDS_A_CASE = 6
SECONDS_A_TURN = 0.25
SECONDS_A_SMALL_TURN = 0.03
FAMILY_COLUMNS = "Family", "Times stock", "Slowest workload", "Its ratio"
TIME_COLUMNS = "Work", "Stock, ms", "samebits, ms", "Times stock", "Target", "Left tier 1"
MEMORY_COLUMNS = "Peak memory of the process", "Stock, MB", "samebits, MB", "Times stock"

console = Console(width=130, highlight=False)


def best_time(work, seconds=SECONDS_A_TURN):
    """The shortest of as many calls as fit in a turn."""
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


class Timing(NamedTuple):
    work: str
    stock: float
    ours: float
    target: float | None
    undecided: float  # the share of outputs that left the first tier

    @property
    def ratio(self):
        return self.ours / self.stock

    def cells(self):
        target = f"{self.target}{', missed' * (self.ratio > self.target)}" if self.target else ""
        numbers = (f"{x:.2f}" for x in (1e3 * self.stock, 1e3 * self.ours, self.ratio))
        return self.work, *numbers, target, f"{self.undecided:.3%}"


def measure(case):
    torch.manual_seed(0)
    work = case.prepare()
    for thread in threading.enumerate()[1:]:  # loading a model starts some
        thread.join(10)
    reference = case.reference() if case.reference else work
    stock, ours, deadline = [], [], time.perf_counter() + SECONDS_A_CASE
    while len(ours) < ROUNDS or (case.target and time.perf_counter() < deadline):
        require_stock()
        with samebits.enabled() if case.reference else contextlib.nullcontext():
            stock.append(best_time(reference))
        with samebits.enabled():
            cpu.native.take_tier_counts()
            ours.append(best_time(work))
            outputs, undecided, _ = cpu.native.take_tier_counts()
    return Timing(case.name, min(stock), min(ours), case.target, undecided / max(outputs, 1))


def measure_family(workloads):
    """Each workload's time over stock's, by its name."""

    def turn():
        return [best_time(work, SECONDS_A_SMALL_TURN) for work in works]

    torch.manual_seed(0)
    names, works = zip(*workloads(), strict=True)
    stock, ours = [], []
    for _ in range(ROUNDS):
        require_stock()
        stock.append(turn())
        with samebits.enabled():
            ours.append(turn())
    return dict(zip(names, map(operator.truediv, map(min, *ours), map(min, *stock)), strict=True))


def family_cells(family, ratios):
    slowest, mean = max(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
    return family, f"{mean:.2f}", slowest, f"{ratios[slowest]:.2f}"


def peak_cells(name):
    stock, ours = memory.peaks(name)
    return name.removeprefix("memory: "), f"{stock:.0f}", f"{ours:.0f}", f"{ours / stock:.2f}"


def hardware():
    described = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", described.read_text()) if described.exists() else []
    info = samebits.info()
    processor = names[0] if names else platform.processor()
    return f"{processor}, {info['kernels']}, {info['threads']} threads, PyTorch {info['torch']}"


def show(columns, rows):
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*row)
    if rows:
        console.print(table, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("-k", default="", metavar="REGEX", help="only the work that matches")
    choice.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    wanted = re.compile(options.k).search
    warnings.filterwarnings("ignore", "Random numbers were drawn")

    console.print(hardware())
    cases = [case for case in (*models.CASES, *single_ops.CASES) if wanted(case.name)]
    timings = [measure(case) for case in track(cases, "Timing", auto_refresh=False, transient=True)]
    times = [timing.cells() for timing in timings]
    show(TIME_COLUMNS, times)
    sweep = {k: measure_family(f) for k, f in families.FAMILIES.items() if wanted(f"family: {k}")}
    everything = {f"{k}: {name}": x for k, ratios in sweep.items() for name, x in ratios.items()}
    means = [family_cells(*row) for row in (*sweep.items(), ("all", everything)) if row[1]]
    show(FAMILY_COLUMNS, means)
    peaks = [peak_cells(name) for name in memory.CASES if wanted(name) and IS_LINUX]
    show(MEMORY_COLUMNS, peaks)
    if wanted("start-up"):
        start_up = "enable() takes {:.2f} s at first, and {:.3f} s after that.".format(
            *memory.start_up()
        )
        console.print(start_up)
    if options.publish:
        tables = (TIME_COLUMNS, times), (FAMILY_COLUMNS, means), (MEMORY_COLUMNS, peaks)
        paragraphs = f"Measured on {hardware()}.", *(page.markdown(*t) for t in tables), start_up
        page.publish(timings, sweep, paragraphs)


main()
