import pytest

import samebits

pytest_plugins = ["pytester"]

TESTS = """
import os, pytest, samebits, torch

@pytest.mark.parametrize("case", ["a/b", "A/b"])
def test_sum(same_bits, case):
    assert samebits.is_enabled()
    same_bits(torch.tensor([2.0**24, 1, 1, len(os.environ["EXTRA"])]).sum())
    same_bits(case)
    same_bits([1, 2], "pair")
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("EXTRA", "")
    return lambda *options: pytester.runpytest(
        "-p", "samebits.integrations.pytest_plugin", *options
    )


def test_fingerprints_are_stored_only_on_request_and_then_compared(pytester, run, monkeypatch):
    pytester.makepyfile(test_homework=TESTS)
    missing = run()
    missing.assert_outcomes(failed=2)
    missing.stdout.fnmatch_lines(["*no fingerprint is stored*--samebits-update*"])

    run("--samebits-update").assert_outcomes(passed=2)
    stored = list((pytester.path / "fingerprints" / "test_homework").iterdir())
    assert len({path.name.lower() for path in stored}) == 6
    for path in stored:
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    run().assert_outcomes(passed=2)

    monkeypatch.setenv("EXTRA", "xx")
    changed = run()
    changed.assert_outcomes(failed=2)
    changed.stdout.fnmatch_lines(["*the bits differ*"])


def test_the_option_switches_on_before_collection_and_off_at_the_end(pytester, run):
    pytester.makepyfile(f"""
        import samebits
        was_on = samebits.is_enabled()
        def test_on(same_bits):
            assert was_on
            same_bits(1, expected="{samebits.fingerprint(1)}")
    """)
    run().assert_outcomes(failed=1)
    run("--samebits").assert_outcomes(passed=1)
    assert not samebits.is_enabled()
