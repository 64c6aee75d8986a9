import pytest

import samebits


@pytest.fixture
def beside_stock(on):
    """PyTorch's kernels run, except in `samebits.enabled()`, which is then cheap to enter."""
    with samebits.stock():
        yield
