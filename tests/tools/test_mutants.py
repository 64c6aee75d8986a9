"""The table of `make mutants` still describes the source."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/mutants")
    return importlib.import_module


def test_every_mutant_finds_its_text_and_its_tests(tool):
    mutants = tool("table").MUTANTS
    assert len({mutant.number for mutant in mutants}) == len(mutants)
    for mutant in mutants:
        mutant.span((ROOT / mutant.file).read_text(encoding="utf-8"))
        for test in mutant.tests:
            file, _, name = test.partition("::")
            assert name.partition("[")[0] in (ROOT / file).read_text(encoding="utf-8"), mutant


def test_mutants_nest_and_a_stale_one_is_an_error(tool):
    module = tool("mutant")
    outer = module.Mutant("a.py", "= «x < … * u»", (), "1")
    inner = module.Mutant("a.py", "«4*u»", ())
    want = f"a =  mutation_choice({outer.number}, x <  mutation_scaled({inner.number}, 4 * u), 1)"
    assert module.mutated("a = x < 4 * u", [inner, outer]) == want
    for source in ("8 * u", "4 * u + 4 * u"):
        with pytest.raises(LookupError, match="not once"):
            module.mutated(source, [inner])
