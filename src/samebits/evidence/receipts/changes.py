"""What contract 2 changed, and how each change shows where a run parts from an older receipt."""

import dataclasses
import enum
import re

from samebits.evidence.receipts.comparison import Side
from samebits.evidence.receipts.receipt import BATCH, DEPARTURE, POOL, Receipt, Record

CONTRACTS = "1", "2"
"""From which, and to which."""


class Symptom(enum.Flag):
    """How two ops differ, when all before them agree."""

    RESULTS = enum.auto()  # from the same inputs
    STEPS = enum.auto()  # another op, or one on other tensors
    NUMBERS = enum.auto()  # a Python number
    GENERATOR = enum.auto()  # its state, after earlier draws
    DATA = enum.auto()  # from outside PyTorch


@dataclasses.dataclass(frozen=True)
class Family:
    """It explains one of its symptoms if each of its regular expressions matches a whole name."""

    name: str
    why: str
    symptoms: Symptom
    op: str = ".*"  # of either run
    dtype: str = ".*"  # of any input
    node: str = ".*"  # of autograd, in either run
    function: str = ".*"  # that called the op or made its data. Only `verify` knows, of its own run


RESULTS, STEPS, NUMBERS, GENERATOR, DATA = Symptom
_DRAWS = """rand randn randint randperm random uniform normal normal_functional log_normal cauchy
    exponential geometric multinomial bernoulli rrelu_with_noise rrelu_with_noise_functional"""
_DRAW = f"aten::({'|'.join(_DRAWS.split())})(_like)?"
_FACTORISATIONS = """solve_triangular triangular_solve cholesky cholesky_ex cholesky_solve
    cholesky_solve_helper cholesky_inverse lu lu_factor_ex lu_solve solve_ex inv_ex det slogdet
    ldl_factor_ex ldl_solve qr geqrf householder_product ormqr eigh svd eig eigvals lstsq pinv
    matrix_exp"""
_FACTORISATION = f"aten::_?(linalg_)?({'|'.join(_FACTORISATIONS.split())})"
_OURS = r"samebits\.(ops|dispatch\.(patches|overrides))\."

# fmt: off
FAMILIES = (
    Family("a DataLoader's batches", "their draws are now stock PyTorch's, seeded batch by batch",
           RESULTS | STEPS | GENERATOR, op=BATCH),
    Family("random draws", "a seed now gives stock PyTorch's numbers", RESULTS, op=_DRAW),
    Family("random draws", "the earlier ones now move the generator as stock's do", GENERATOR),
    Family("initialisers and distributions", "they now draw in one way in all versions of PyTorch",
           STEPS, function=_OURS + r"(nn\.init|distributions)\..*"),
    Family("resizing bytes", "it now gives the float result, rounded",
           RESULTS, op=r"aten::_?upsample_(bi|lanczos).*", dtype="uint8"),
    Family("attention with shared keys", "its gradients are now those of repeated heads",
           RESULTS, op="samebits::attention_backward"),
    Family("attention", "all its spellings, MultiheadAttention too, now take the same steps",
           STEPS | NUMBERS, function=_OURS + r"(nn\.)?attention\..*"),
    Family("chained and broadcast products", "their order and gradients no longer depend on shapes",
           STEPS, function=_OURS + r"(products\.(_broadcast|multi_dot|vecdot)|vmap\._addmm)"),
    Family("optimisers and schedules", "they no longer use the C library's pow and cos",
           RESULTS | NUMBERS, op=r"torch\.optim\.Adam", dtype="float64"),
    Family("optimisers and schedules", "they no longer use the C library's pow and cos",
           NUMBERS, dtype="float64", function=r"torch\.optim\..*"),
    Family("resumed optimisers", "loading no longer casts their state",
           STEPS, function=r"torch\.optim\.(nadam|asgd|lbfgs)\..*"),
    Family("tensors made from Python's numbers", "they are now rounded once",
           DATA, function=_OURS + r"constructors\._revised"),
    Family("a NumPy scalar over a tensor", "it is now rounded once",
           STEPS, op="aten::reciprocal", function=_OURS + r"tensors\..*"),
    Family("statistics", "they now take the same steps in all versions of PyTorch",
           STEPS | NUMBERS, function=_OURS + r"reductions\.statistics\..*"),
    Family("factorisations", "they now have faster formulas, which are as accurate",
           RESULTS, op=_FACTORISATION),
    Family("var_mean and std_mean", "each is now two ops", STEPS, op="aten::(var|std)_mean"),
    Family("recurrent layers", "their steps are now one op", STEPS, op="samebits::recurrence"),
    Family("prod", "it now widens its factors inside cumprod",
           STEPS, function=_OURS + r"reductions\.running_products\.differentiable_prod"),
    Family("NumPy and math", "their functions and products are now rounded once, and sorts stable",
           DATA | NUMBERS, function=_OURS + r"numpy\.audit"),
    Family("derivatives", "they now take the same steps in all versions of PyTorch",
           STEPS | NUMBERS, node=".+"),
)
# fmt: on


def _has_drawn_before(receipt: Receipt, line: int) -> bool:
    """A loader's own draws are not recorded, so any batch counts."""
    return any(
        key.startswith(f'"{BATCH}"') or (number < line and '"draw":"' in text)
        for lane in (*receipt.lanes, POOL)
        for number, key, text in receipt.ops(lane)
    )


def _symptom(old: Record, new: Record) -> Symptom:
    def differs(key: str) -> bool:
        return old.details.get(key) != new.details.get(key)

    if (old.op, old.inputs) != (new.op, new.inputs):
        return STEPS
    if differs("draw"):
        return GENERATOR
    if differs("data"):
        is_same_source = old.details.get("data", {}).keys() == new.details.get("data", {}).keys()
        return DATA if is_same_source else STEPS
    return NUMBERS if differs("numbers") else STEPS if differs("tensors") else RESULTS


def family_of(old: Receipt, new: Receipt, x: Side | None, y: Side | None) -> Family | None:
    """The change that can explain why a receipt of contract 1 has x where one of 2 has y."""
    records = [side.record for side in (x, y) if side]
    symptom = _symptom(x.record, y.record) if x and y else STEPS
    if x and symptom is GENERATOR and not _has_drawn_before(old, x.number):
        return None  # the seeds differ
    notes = [n for n in new.notes if n.kind == DEPARTURE and bool(n.at) == (symptom is DATA)]
    names = {
        "op": [record.op for record in records],
        "dtype": [shape.partition("[")[0] for r in records for shape in r.inputs.split(" ")],
        "node": [record.details.get("backward", "") for record in records],
        "function": ["", *(name for note in notes for name in note.op.split())],
    }
    for family in FAMILIES:
        matches = (any(re.fullmatch(getattr(family, k), x) for x in names[k]) for k in names)
        if symptom in family.symptoms and all(matches):
            return family
    return None
