"""Outside the families that CHANGELOG.md announces, contract 2 has the bits of contract 1."""

from pathlib import Path

from samebits.evidence.golden import records


def rows(name):
    text = (Path(__file__).parents[2] / "support" / "contract1" / name).read_text("ascii")
    return [words for line in text.splitlines() if (words := line.partition("#")[0].split())]


def test_only_the_announced_fingerprints_changed():
    old = {name: dict(x.split(":") for x in xs) for name, *xs in rows("fingerprints.txt")[1:]}
    now, announced = records.read(), {name for row in rows("announced.txt") for name in row}
    assert len(old) > 900
    assert not [name for name in old if not old[name].keys() <= now.get(name, {}).keys()]
    changed = {name for name in old if not old[name].items() <= now[name].items()}
    assert not changed - announced, f"not announced: {' '.join(sorted(changed - announced))}"
    assert not announced - changed, f"not changed: {' '.join(sorted(announced - changed))}"
