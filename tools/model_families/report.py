"""What became of each family, and the summary of it."""

import collections
import dataclasses
import enum


class Verdict(enum.Enum):
    RUNS = "run"
    REFUSED = "refused"
    FAILS = "fail"
    FAILS_ON_STOCK = "fail on stock too"


@dataclasses.dataclass
class Outcome:
    verdict: Verdict
    refused: tuple[str, ...] = ()
    error: str = ""
    seconds: float = 0

    def __str__(self):
        details = "".join(f" {word}" for word in (*self.refused, self.error) if word)
        return f"{self.verdict.value} ({self.seconds:.1f} s){details}"


def summary(found):
    """`found` has the outcomes by library and family."""
    lines, users = [], collections.defaultdict(list)
    for library, families in found.items():
        for name, outcome in families.items():
            for op in outcome.refused:
                users[op].append(f"{library}/{name}")
            if outcome.error:
                lines.append(f"{library}/{name}: {outcome}")
    for op, names in sorted(users.items(), key=lambda item: (-len(item[1]), item[0])):
        lines.append(f"refused in {len(names):3}  {op}  {' '.join(names)}")
    for library, families in found.items():
        counts = collections.Counter(outcome.verdict for outcome in families.values())
        parts = ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict)
        lines.append(f"{library}: {len(families)} families, {parts}")
    return "\n".join(lines)
