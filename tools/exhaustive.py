"""Checks each unary function with native tiers on every float32, bfloat16 and float16 input.

The reference is NumPy or SciPy in float64, and MPFR wherever that lands close to a rounding
boundary. SAMEBITS_KERNELS chooses the instruction set.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch

from samebits.primitives import cpu

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from function_oracle import NATIVE, bulk_reference

CHUNK = 2**16  # small enough to stay in the cache


def batches(stride):
    for dtype in (torch.bfloat16, torch.float16):
        yield dtype, torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).float()
    for start in range(0, 2**32, CHUNK * stride):
        words = np.arange(start, min(start + CHUNK * stride, 2**32), stride).astype(np.uint32)
        yield torch.float32, torch.from_numpy(words.view(np.float32))


def check(name, stride):
    """Counts inputs, wrong results and uses of each tier, and prints the first wrong results."""
    wrong = 0
    cpu.native.take_tier_counts()
    for dtype, x in batches(stride):
        got, want = cpu.native.evaluate_function(name, dtype, x), bulk_reference(name, x, dtype)
        differ = (got.view(torch.int32) != want.view(torch.int32)) & ~(got.isnan() & want.isnan())
        for i in differ.nonzero().flatten()[: max(0, 10 - wrong)]:
            argument, result, expected = (t[i].item().hex() for t in (x, got, want))
            print(f"{name}({argument}) in {dtype} is {result}, not {expected}")
        wrong += int(differ.sum())
    inputs, to_second, to_third = cpu.native.take_tier_counts()
    return {"inputs": inputs, "wrong": wrong, "to tier 2": to_second, "to MPFR": to_third}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NATIVE, help="functions (default: all)")
    parser.add_argument("--stride", type=int, default=1, help="take every n-th float32; use odd n")
    parser.add_argument("--log", type=Path, help="record results here, and skip those that passed")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NATIVE):
        parser.error(f"no unary function with native tiers is named {', '.join(sorted(unknown))}")
    if options.stride < 1:
        parser.error("the stride must be positive")

    cpu.select()
    torch.set_num_threads(1)
    log = json.loads(options.log.read_text()) if options.log and options.log.exists() else {}
    failed = False
    for name in options.names:
        key = f"{name}, {cpu.instruction_set}, stride {options.stride}"
        if key not in log or log[key]["wrong"]:
            log[key] = check(name, options.stride)
            if options.log:
                options.log.write_text(json.dumps(log, indent=1))
        print(f"{key}:", ", ".join(f"{n:,} {what}" for what, n in log[key].items()), flush=True)
        failed |= log[key]["wrong"] > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
