"""Unmodified torch.distributed code, on three real processes."""

import pytest

from support.processes.collective_checks import CHECKS, lose_a_rank
from support.processes.ranks import launch, results_of, run_each


@pytest.fixture(scope="module")
def outcomes():
    return launch(run_each, 3, CHECKS)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_on_every_rank(check, outcomes):
    assert results_of(check, outcomes) == [None] * 3


def test_a_dead_rank_is_an_error_on_the_other():
    assert launch(lose_a_rank, 2) == ["raised", None]
