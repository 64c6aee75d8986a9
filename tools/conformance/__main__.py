"""Runs PyTorch's own OpInfo samples under samebits, and compares them with stock PyTorch.

For each operator and dtype it checks values, gradients, the out= and in-place forms, strided
inputs and bad inputs. With --across it repeats the run on the baseline instruction set with one
thread, and compares the bits. With --device it compares only the bits there with the CPU's.
"""

import argparse
import collections
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import formula_errors
import torch
from checks import Outcome, check_operator
from devices import check_on_device
from torch.testing._internal.common_methods_invocations import op_db

import samebits
from samebits.cli.machines import PLAINEST_KERNELS, with_threads

REQUIRED_SHARE = 0.9


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only operators that match")
    parser.add_argument("--dtypes", default="float32", help="comma-separated")
    parser.add_argument("--samples", type=int, default=12, help="at most, for each operator")
    parser.add_argument("--across", action="store_true", help="compare across instruction sets")
    parser.add_argument("--device", help="compare this device, such as cuda, with the CPU")
    parser.add_argument("--bits-only", action="store_true", help="only fingerprint the results")
    parser.add_argument("--errors", action="store_true", help="only measure the formulas' errors")
    parser.add_argument("--json", type=Path, help="write every outcome here")
    parser.add_argument("-v", action="store_true", help="show passes and tracebacks too")
    return parser.parse_args()


def run(options):
    outcomes = {}
    for dtype_name in options.dtypes.split(","):
        dtype = getattr(torch, dtype_name)
        for op in op_db:
            if re.search(options.k, op.full_name) and op.supports_dtype(dtype, "cpu"):
                if options.device:
                    outcome = check_on_device(op, dtype, options.device, options.samples, options.v)
                else:
                    outcome = check_operator(
                        op, dtype, options.samples, options.bits_only, options.v
                    )
                outcomes[f"{op.full_name} {dtype_name}"] = outcome
                if not options.bits_only and (options.v or outcome.status != "ok"):
                    print(f"{op.full_name} {dtype_name}: {outcome}", flush=True)
    return outcomes


def compare_with_baseline(outcomes, options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "baseline.json")
        command = [sys.executable, str(Path(__file__).parent), "--bits-only", "--json", str(path)]
        command += ["-k", options.k, "--dtypes", options.dtypes, "--samples", str(options.samples)]
        subprocess.run(command, env=os.environ | PLAINEST_KERNELS | with_threads(1), check=True)
        other = json.loads(path.read_text())
    for name, outcome in outcomes.items():
        if outcome.status == "ok" and outcome.fingerprint != other[name]["fingerprint"]:
            outcomes[name] = Outcome("unstable", "other bits on the baseline instruction set")
            print(f"{name}: {outcomes[name]}")


def summarise(outcomes):
    """Prints the counts for each dtype, and tells whether they are good enough."""
    counts = collections.defaultdict(collections.Counter)
    for name, outcome in outcomes.items():
        counts[name.split()[1]][outcome.status] += 1
    for dtype_name, count in counts.items():
        parts = ", ".join(f"{n} {status}" for status, n in count.most_common())
        print(f"{dtype_name}: {parts} ({count['ok'] / count.total():.1%} ok)")
    float32 = counts["float32"]
    sound = all(outcome.status in ("ok", "refused") for outcome in outcomes.values())
    return sound and float32["ok"] >= REQUIRED_SHARE * float32.total()


def main():
    options = parse_arguments()
    if options.across and os.environ.get("PYTHONHASHSEED") != "0":
        # Some samples come in the order of a set of strings, which both runs have to share.
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | {"PYTHONHASHSEED": "0"})
    warnings.simplefilter("ignore")
    samebits.enable()
    if options.errors:
        chosen = [op for op in op_db if re.search(options.k, op.full_name)]
        print(json.dumps(formula_errors.measure(chosen, options.samples)))
        return 0
    outcomes = run(options)
    if options.across:
        compare_with_baseline(outcomes, options)
    if options.json:
        options.json.write_text(json.dumps({k: dataclasses.asdict(v) for k, v in outcomes.items()}))
    return 0 if options.bits_only or summarise(outcomes) else 1


sys.exit(main())
