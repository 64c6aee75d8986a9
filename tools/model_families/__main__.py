"""Runs a tiny model of each family in other libraries, and lists the ops that samebits refuses.

A library is a module `of_NAME.py` here, whose `families()` gives a function for each family's name.
That function builds a model and runs it: forward, backward and, where it applies, generation.
The exit status is 1 if an op is refused, or a family fails otherwise than on stock PyTorch.
"""

import argparse
import importlib
import re
import sys
from pathlib import Path

from report import Verdict, summary
from runner import outcomes

LIBRARIES = sorted(path.stem.removeprefix("of_") for path in Path(__file__).parent.glob("of_*.py"))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("libraries", nargs="*", help=f"of {', '.join(LIBRARIES)}; by default all")
    parser.add_argument("--only", default="", metavar="REGEX", help="the families to run")
    parser.add_argument("--seconds", type=float, default=120, help="CPU time for one family")
    parser.add_argument("--verbose", action="store_true", help="print each outcome as it comes")
    options = parser.parse_args()
    if unknown := set(options.libraries) - set(LIBRARIES):
        parser.error(f"no such library: {', '.join(sorted(unknown))}")

    found = {}
    for library in options.libraries or LIBRARIES:
        families = importlib.import_module(f"of_{library}").families()
        chosen = {name: run for name, run in families.items() if re.search(options.only, name)}
        for name, outcome in outcomes(chosen, options.seconds):
            found.setdefault(library, {})[name] = outcome
            if options.verbose:
                print(f"{library} {name}: {outcome}", file=sys.stderr, flush=True)
    if not found:
        parser.error("no family is selected")
    print(summary(found))
    verdicts = {outcome.verdict for families in found.values() for outcome in families.values()}
    return not verdicts & {Verdict.REFUSED, Verdict.FAILS}


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
