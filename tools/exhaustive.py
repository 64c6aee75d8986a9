"""Checks each unary function with a native kernel on every float32, bfloat16 and float16 input.

Then it checks float64, and the functions of two arguments, on constructed and random cases. The
functions are called as users call them, with samebits enabled. The references are float32_sweep.py
and hard_cases.py, in tests/support. SAMEBITS_KERNELS chooses the instruction set.
"""

import argparse
import collections
import hashlib
import json
import os
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy reads it on import
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import torch

import samebits
from samebits.primitives import cpu
from support.inputs.hard_cases import BEYOND_THE_SWEEP, assert_right, hard_cases
from support.oracles.float32_sweep import BINADES, SWEPT, sweep
from support.oracles.function_oracle import BINARY, as_called, bulk_reference
from support.oracles.oracle import BF16, F16, F32, F64


def tier_counts():
    _, to_second, to_third = cpu.native.take_tier_counts()
    return {"to tier 2": to_second, "to tier 3": to_third}


def check(name, columns, want):
    tier_counts()
    assert_right(name, columns, want)
    return {"inputs": len(want), **tier_counts()}


def check_16_bits(name, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    with samebits.stock():
        want = bulk_reference(name, x.float(), dtype).to(dtype)
    return check(name, [x], want)


def check_hard_cases(name, dtype, count):
    with samebits.stock():
        columns, want, distances = hard_cases(name, dtype, count)
    close = {f"within 2^-{k} ulp of a tie": int((distances < 2.0**-k).sum()) for k in (20, 40)}
    return check(name, columns, want) | close


def check_binade(name, binade):
    tier_counts()
    counts, wrong = sweep(name, as_called(name), binade)
    for x, got, want in wrong:
        print(f"{name}({x.hex()}) is {got.hex()}, not {want.hex()}")
    if wrong:
        sys.exit(f"{name} is wrong in float32")
    return {**counts, **tier_counts()}


class Log:
    """The counts of the binades that passed, a line each. Another build starts afresh."""

    def __init__(self, path):
        build = hashlib.sha256(Path(cpu.native.__file__).read_bytes()).hexdigest()[:12]
        self.path, self.build = path, f"{cpu.instruction_set} {build}"
        lines = path.read_text().split("\n")[:-1] if path and path.exists() else []
        self.passed = {tuple(key): counts for *key, counts in map(json.loads, lines)}

    def counts(self, name, binade):
        key = (self.build, name, binade)
        if key not in self.passed:
            self.passed[key] = check_binade(name, binade)
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([*key, self.passed[key]]), file=file)
        return self.passed[key]


def report(name, dtype, counts):
    print(f"{name}, {dtype}:", ", ".join(f"{n:,} {what}" for what, n in counts.items()), flush=True)
    is_fused = cpu.instruction_set != "baseline"  # as on a GPU, whose kernels rely on this
    if is_fused and name in SWEPT and dtype != F64 and counts["to tier 3"]:
        sys.exit(f"tier 2 must decide {name} of every {dtype}")


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SWEPT + BINARY, help="functions (default: all)")
    parser.add_argument("--only", choices=["sweep", "cases"], help="leave out the other part")
    parser.add_argument("--stride", type=int, default=1, help="take every n-th float32 binade")
    parser.add_argument("--cases", type=int, default=2000, help="cases of each kind")
    parser.add_argument("--log", type=Path, help="record the sweep here, and resume from it")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SWEPT + BINARY):
        parser.error(f"no function with a native kernel is named {', '.join(sorted(unknown))}")
    if min(options.stride, options.cases) < 1:
        parser.error("--stride and --cases must be positive")
    return options


def main():
    options = parse()
    samebits.enable()
    torch.set_num_threads(1)
    log = Log(options.log)
    print(f"Kernels: {log.build}")
    for name in options.names:
        if name in SWEPT and options.only != "cases":
            for dtype in (BF16, F16):
                report(name, dtype, check_16_bits(name, dtype))
            total = collections.Counter()
            for binade in range(0, BINADES, options.stride):
                total.update(log.counts(name, binade))
            report(name, F32, total)
    for name, dtype in BEYOND_THE_SWEEP:
        if name in options.names and options.only != "sweep":
            report(name, dtype, check_hard_cases(name, dtype, options.cases))
    print("No result is wrong.")


if __name__ == "__main__":
    main()
