import itertools
import subprocess
import sys

import pytest
import torch

from samebits.ops.define.axes import broadcast_shape

FIRST_CALLS = """
import sys, torch, samebits
samebits.enable()
x = torch.ones(2, 3, 3)
x @ x[:1]
torch.nn.functional.scaled_dot_product_attention(x, x[:1], x[:1])
torch.ops.aten.mse_loss_backward(x[0, 0, 0], x, x[0], 1)
print("sympy" in sys.modules)
"""


def test_shapes_broadcast_as_in_pytorch():
    shapes = [shape for n in range(3) for shape in itertools.product(range(3), repeat=n)]
    for given in itertools.product(shapes, repeat=3):
        try:
            want = torch.broadcast_shapes(*given)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="cannot be broadcast"):
                broadcast_shape(*given)
        else:
            assert broadcast_shape(*given) == want


def test_broadcasting_imports_no_sympy():
    run = subprocess.run([sys.executable, "-c", FIRST_CALLS], capture_output=True, text=True)
    assert run.stdout == "False\n", run.stderr
