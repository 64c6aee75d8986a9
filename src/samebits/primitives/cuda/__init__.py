"""The primitives on CUDA, with the names and arguments that they have in `cpu.native`."""

from samebits.primitives.cuda.gate import Primitive

run_program = Primitive("formulas", "run_program", writes=3)
total = Primitive("sums", "total")
dot = Primitive("sums", "dot", writes=10)
matmul = Primitive("sums", "matmul", writes=7)
norm = Primitive("sums", "norm")
variance = Primitive("sums", "variance")
running_total = Primitive("sums", "running_total")
scatter_total = Primitive("sums", "scatter_total")
draw = Primitive("random", "draw", writes=0)
draw_integers = Primitive("random", "draw_integers", writes=0)
draw_permutation = Primitive("random", "draw_permutation", writes=0)
accumulate = Primitive("accumulator", "accumulate", writes=0)

PRIMITIVES = [x for x in globals().values() if isinstance(x, Primitive)]


def report() -> dict[str, dict[str, str]]:
    """For each device, where the primitives that have been tried on it run."""
    found: dict[str, dict[str, str]] = {}
    for primitive in PRIMITIVES:
        for device, obstacle in list(primitive.obstacles.items()):
            place = f"through the CPU: {obstacle}" if obstacle else "on the device"
            found.setdefault(str(device), {})[primitive.name] = place
    return found
