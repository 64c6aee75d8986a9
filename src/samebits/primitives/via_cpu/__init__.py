"""The backend of a device without kernels of ours: the CPU's, on copies of the tensors."""

from samebits.primitives.via_cpu.carried import Carried

run_program = Carried("run_program", out=3)
total = Carried("total")
dot = Carried("dot", out=10)
matmul = Carried("matmul", out=7)
norm = Carried("norm")
variance = Carried("variance")
running_total = Carried("running_total")
scatter_total = Carried("scatter_total")
fourier = Carried("fourier")
running_product = Carried("running_product")
running_product_gradient = Carried("running_product_gradient")
recurrence = Carried("recurrence")
recurrence_gradient = Carried("recurrence_gradient")
draw = Carried("draw", writes=0)
philox_blocks = Carried("philox_blocks", writes=0)
linalg = Carried("linalg")
accumulate = Carried("accumulate", writes=0)


def add_at(*_: object) -> bool:
    """Declines, since the whole target would have to be carried."""
    return False
