"""Checks or records the golden fingerprints. It needs neither typer nor rich.

tools/golden.py [PATTERN] [--device cuda] [--shard 0/4]   check; exit with 1 if any differs
tools/golden.py PATTERN --write                           record those that have none yet
tools/golden.py PATTERN --write --change-contract         also replace and remove recorded ones
"""

import argparse
import sys
import time

import torch

from samebits.evidence.golden import check, records
from samebits.evidence.golden.cases import op_cases


def compare(names, device, verbose):
    start = time.process_time()

    def progress(name):
        if verbose:
            print(f"{time.process_time() - start:7.3f} {name}", file=sys.stderr, flush=True)

    report = check.check(names, device, progress)
    for word, findings in ("skipped", report.skips), ("FAILED", report.failures):
        for finding in findings:
            print(word, finding)
    counts = f"{len(report.failures)} fail, {len(report.skips)} skipped"
    print(f"{report.matches} fingerprints match on {device}, {counts}")
    return not report.failures


def measured(names):
    with check.running():
        for name in names:
            if name not in op_cases() or op_cases()[name].is_available:
                yield name, check.measure(name, torch.device("cpu"))


def record(names, may_change):
    recorded, is_done = records.read(), True
    for name, prints in measured(names):
        before = recorded.get(name, {})
        changed = [label for label, digits in before.items() if prints.get(label) != digits]
        if not prints:
            print(f"{name} runs with no dtype")
            is_done = False
        elif changed and not may_change:
            print(f"{name} differs for {' '.join(changed)}: replacing it needs --change-contract")
            is_done = False
        elif changed:
            print(f"changed {name}: {' '.join(changed)}")
            recorded[name] = prints
        elif prints != before:
            recorded[name] = prints
    known = set(check.select())
    for key in [key for key in recorded if key not in known]:
        print(f"{key} has no case: " + ("removed" if may_change else "it needs --change-contract"))
        is_done &= may_change
        if may_change:
            del recorded[key]
    records.write(recorded)
    return is_done


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--shard", default="0/1", metavar="I/N", help="every Nth case, from I on")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--verbose", action="store_true", help="name each case before it runs")
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--change-contract", action="store_true")
    options = parser.parse_args(arguments)
    names = check.select(options.pattern, *map(int, options.shard.split("/")))
    if not names:
        parser.error("no case is selected")
    if not options.write:
        return compare(names, options.device, options.verbose)
    return record(names, options.change_contract)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
