"""The backend of NVIDIA's GPUs."""

from samebits.primitives import via_cpu
from samebits.primitives.cuda import gate
from samebits.primitives.cuda.gate import Primitive

run_program = Primitive("formulas", "run_program")
total = Primitive("sums", "total")
dot = Primitive("sums", "dot")
matmul = Primitive("sums", "matmul")
norm = Primitive("sums", "norm")
variance = Primitive("sums", "variance")
running_total = Primitive("sums", "running_total")
scatter_total = Primitive("sums", "scatter_total")
fourier = via_cpu.fourier
running_product = via_cpu.running_product
running_product_gradient = via_cpu.running_product_gradient
recurrence = via_cpu.recurrence
recurrence_gradient = via_cpu.recurrence_gradient
draw = Primitive("random", "draw")
philox_blocks = via_cpu.philox_blocks
accumulate = Primitive("accumulator", "accumulate")
linalg = via_cpu.linalg

PRIMITIVES = [x for x in globals().values() if isinstance(x, Primitive)]


def add_at(*_: object) -> bool:
    """Declines, so callers use `scatter_total`, which stays on the device."""
    return False


def report() -> dict[str, dict[str, str]]:
    """For each device, where the primitives that have been tried on it run."""
    found: dict[str, dict[str, str]] = {}
    for primitive in PRIMITIVES:
        for device, obstacle in list(primitive.obstacles.items()):
            place = f"through the CPU: {obstacle}" if obstacle else "on the device"
            found.setdefault(str(device), {})[primitive.name] = place
    for device, obstacle in list(gate.residue_obstacles.items()):
        place = f"not used: {obstacle}" if obstacle else "on the device"
        found.setdefault(str(device), {})["residues"] = place
    return found
