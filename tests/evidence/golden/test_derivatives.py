"""Each op that has a derivative has golden fingerprints for it."""

import re
from pathlib import Path

import pytest
import torch
import torchgen

from samebits.dispatch.core import catalogue, schemas
from samebits.evidence.golden import check, records
from samebits.evidence.golden.cases import op_cases
from samebits.evidence.golden.derivative_case import DerivativeCase
from samebits.ops.define.declare import Kind
from samebits.ops.define.partials import DERIVATIVES, Derivative

pinned = pytest.mark.skipif(
    not torch.__version__.startswith("2.13."), reason="the reference is PyTorch 2.13"
)

# For each reason, a regular expression for the ops that have no case.
WITHOUT = {
    "the second derivatives of the op before it": r".*_backward(_data)?",
    "part of a public op that has a case": r"""_batch_norm_impl_index|_convolution_mode
        |_lu_with_info|_pad_(circular|enum|packed_sequence)|_scaled_dot_product_attention_math
        |_to_cpu|_sparse_\w+_unsafe|sparse_(bs[cr]|cs[cr]|coo)_tensor|_autocast_to_\w+|_cast_\w+
        |_(add|remove)_batch_dim|_unpack_dual|_reshape_from_tensor""",
    "its gradients are in a case of its own": r"gru|lstm|rnn_(relu|tanh)",
    "no derivative": r"""__\w+__|_dim_arange|_shape_as_tensor|_sobol_engine_\w+|argsort|argwhere
        |(greater|less)(_equal)?|not_equal|is(close|finite|real)|nonzero_numpy|one_hot|data
        |histogramdd|linalg_(ldl_factor|matrix_rank)|requires_grad|set|smm|sspaddmm""",
    "PyTorch's own derivative raises": r"vander",
    "refused": r"""fbgemm_\w+|quantized_\w+|_wrapped_\w+|_rowwise_prune|_saturate_weight_to_fp16
        |choose_qparams_optimized|slow_conv3d|thnn_conv2d""",
    "not for dense tensors in a CPU's memory": r"_?pin_memory|nested_to_padded_tensor",
    "PyTorch's test of itself": r"_test_\w+",
}


def with_formulas():
    """The overloads for which PyTorch lists a derivative, and that samebits does not refuse."""
    text = (Path(torchgen.__file__).parent / "packaged/autograd/derivatives.yaml").read_text()
    for name, body in re.findall(r"^- name: ([\w.]+).*\n((?: .*\n)*)", text, re.M):
        lines = [line.strip() for line in body.splitlines()]
        absent = r"#|output_differentiability|.*: \"?(non_differentiable|not_implemented)"
        entry = catalogue.aten().get(f"aten::{name}")
        if (
            not all(re.match(absent, line) for line in lines)
            and not re.search(r"output_differentiability: \[[Ff]alse\]", body)
            and entry
            and any(d.kind is not Kind.REFUSED for d in entry.declarations.values())
        ):
            yield name


def composites():
    """The families of composites from tensors to tensors."""
    for name in schemas.all_names():
        if name.startswith("aten::") and (name in catalogue.reviewed() or name in catalogue.aten()):
            schema = schemas.handle(name).schema()
            sides = schema.arguments, schema.returns
            has_tensors = all(any("Tensor" in str(x.type) for x in side) for side in sides)
            if schemas.is_composite(name) and has_tensors and not schemas.signature(name).outs:
                yield schemas.family(name)


def uncovered(recorded):
    """An op with a formula needs a case for each overload, and a composite for one."""
    cases = [c for c in op_cases().values() if isinstance(c, DerivativeCase)]
    covered = {case.op for case in cases if recorded.get(case.name)}
    families = {schemas.family(f"aten::{op}") for op in covered}
    missing = (set(with_formulas()) - covered) | (set(composites()) - families)
    excused = re.compile("|".join(WITHOUT.values()), re.VERBOSE)
    return sorted(name for name in missing if not excused.fullmatch(name))


@pinned
def test_every_differentiable_op_has_golden_derivatives():
    recorded = records.read()
    assert " ".join(uncovered(recorded)) == ""
    del recorded["hypot/derivatives"], recorded["kron/derivatives"]
    assert uncovered(recorded) == ["hypot", "kron"]


@pinned
def test_the_gradients_of_whole_recurrent_layers_are_recorded():
    for name in "gru", "lstm", "rnn_relu", "rnn_tanh":
        assert op_cases()[f"{name}.input"].differentiated


def test_another_slope_at_a_bound_changes_every_fingerprint(monkeypatch):
    open_interval = Derivative("x; low", lambda grad, x, low: torch.where(x > low, grad, 0), None)
    monkeypatch.setattr(DERIVATIVES["aten::clamp_min"], "_gradient", open_interval._gradient)
    report = check.check(["clamp_min/derivatives"])
    assert not report.matches and len(report.failures) == 6
