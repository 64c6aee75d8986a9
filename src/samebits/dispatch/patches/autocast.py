"""Lets our autocast policy cache the casts of weights for as long as PyTorch's would."""

from typing import Any

from samebits.dispatch.overrides import autocast
from samebits.dispatch.patches.table import patch


@patch("torch:clear_autocast_cache", reason="The outermost autocast block ends our cache too.")
def _clear(clear_own: Any) -> None:
    autocast.clear_cache()
    clear_own()
