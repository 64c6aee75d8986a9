"""What samebits 0.1.0 stored."""

from pathlib import Path

import pytest

import samebits
from support.contract1 import training


def test_a_checkpoint_of_contract_1_is_restored_whole(on):
    folder, state = Path(training.__file__).parent, training.parts()
    saved, stepped = (folder / "training.sha256").read_text().split()
    with pytest.warns(UserWarning, match="contract 1.*later steps follow contract 2") as caught:
        assert samebits.distributed.load(state, folder / "checkpoint.pt") == {"step": 3}
    assert [warning.filename for warning in caught] == [__file__]
    assert training.fingerprint(state) == saved
    training.step(**state)  # which has no op that contract 2 changed
    assert samebits.fingerprint(state["model"]) == stepped
