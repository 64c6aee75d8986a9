import inspect
import subprocess
import sys

import pytest
import torch

import samebits
from samebits import ops
from samebits.dispatch.core import catalogue, foreign, schemas
from samebits.dispatch.overrides import collectives, composites
from samebits.dispatch.overrides.registration import HARMLESS_NAMESPACES
from support.inputs.golden_skips import absent_ops

pytestmark = pytest.mark.usefixtures("on")
pinned = pytest.mark.skipif(
    not torch.__version__.startswith("2.13."), reason="other versions lack some declared ops"
)


def _has_our_kernel(name, key):
    lines = schemas.registrations(name)
    first = next((x for x in lines if x.startswith((f"{key}:", f"{key}[alias]:"))), "")
    return schemas.__file__ in first  # where PyTorch says that our libraries were made


def _is_in_python(name):
    registrations = [x for x in schemas.registrations(name) if " :: " in x]
    return all(".py:" in x for x in registrations)


def test_every_registered_op_is_intercepted_or_declared():
    entries, reviewed, open_ops = catalogue.aten(), catalogue.reviewed(), []
    for name in schemas.all_names():
        namespace = name.partition("::")[0]
        dense = entries[name].declarations.get("dense") if name in entries else None
        if namespace in HARMLESS_NAMESPACES:
            is_closed = namespace == "profiler" or _is_in_python(name)
        elif schemas.is_composite(name):
            is_closed = name in reviewed or _has_our_kernel(name, schemas.COMPOSITE)
            is_closed |= namespace != "aten" and _is_in_python(name)
        elif dense and not dense.implementation:
            is_closed = name in reviewed
        else:
            is_closed = name in collectives.UNTOUCHED or _has_our_kernel(name, "BackendSelect")
        if not is_closed:
            open_ops.append(name)
    assert open_ops == []


def test_only_the_composites_that_compute_are_refused_for_want_of_review():
    names = [name for name in schemas.all_names() if name.startswith("aten::")]
    unreviewed = [n for n in names if n not in catalogue.reviewed()]
    families = {name.removesuffix(".*") for name, _ in ops.declarations() if name.endswith(".*")}
    left = [n for n in unreviewed if composites.is_unreviewed(n) or schemas.family(n) in families]
    expected = ("fbgemm_linear_fp16_weight", "_grid_sampler_2d_cpu_fallback_backward")
    assert [name for name in left if not name.startswith(expected, len("aten::"))] == []


LATER_PYTORCH = """
import torch, samebits
library, made = torch.library.Library("aten", "FRAGMENT"), []

def add(age):
    for i, key in enumerate(("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")):
        # A new op, and new overloads of a view, of a composed, an exact and a composite op.
        for op in (f"novel_{age}", "flip", "full_like", "exp", "reshape"):
            library.define(f"{op}.{age}{i}(Tensor self, str how) -> Tensor")
            library.impl(f"{op}.{age}{i}", lambda x, how: torch.from_numpy(x.numpy() * 3), key)
            made.append((op, f"{age}{i}"))

add("before")
with samebits.enabled():
    pass
add("between")
samebits.enable()
add("during")
for op, overload in made:
    call = torch._C._get_operation_overload(f"aten::{op}", overload)[0]
    for mode in (torch.enable_grad, torch.inference_mode):
        try:
            with mode():
                call(torch.ones(2), "")
        except samebits.UnsupportedOpError as error:
            assert f"aten::{op}.{overload}" in str(error), error
        else:
            print(op, overload, mode.__name__)
    with samebits.stock():
        assert call(torch.ones(2), "").tolist() == [3, 3]
"""


def test_new_ops_and_overloads_of_a_later_pytorch_are_refused():
    run = subprocess.run([sys.executable, "-c", LATER_PYTORCH], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, ""), run.stderr


def test_another_librarys_compiled_composite_is_refused_until_it_is_allowed(monkeypatch):
    monkeypatch.setattr(foreign, "allowed", set())
    x = torch.tensor([-2.0, 3.0], requires_grad=True)
    with pytest.raises(samebits.UnsupportedOpError, match=r"_test::leaky_relu.*allow"):
        torch.ops._test.leaky_relu(x, 0.5)
    assert torch.ops._test.cat([torch.arange(2)] * 2).tolist() == [0, 1, 0, 1]
    samebits.allow("_test::leaky_relu")
    assert torch.autograd.grad(torch.ops._test.leaky_relu(x, 0.5).sum(), x)[0].tolist() == [0.5, 1]


@pinned
def test_every_declaration_names_an_op():
    names = {name.removeprefix("aten::") for name in schemas.all_names()}
    names |= {f"{schemas.family(name)}.*" for name in catalogue.aten()} | absent_ops()
    names |= catalogue.libraries().keys()  # checked where their library is installed
    assert [name for name, _ in ops.declarations() if name not in names] == []


def test_every_declaration_has_a_definition():
    assert [key for key, d in ops.declarations().items() if not d.definition] == []


@pinned
def test_implementations_repeat_their_schemas_defaults():
    wrong = []
    for (name, _), declaration in ops.declarations().items():
        if declaration.implementation is None or name in absent_ops() or "::" in name:
            continue
        function = getattr(declaration.implementation, "formula", declaration.implementation)
        parameters = inspect.signature(function).parameters
        in_order = [p for p in parameters.values() if p.kind is not p.KEYWORD_ONLY]
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in in_order):
            continue
        for i, argument in enumerate(schemas.handle(f"aten::{name}").schema().arguments):
            own = parameters.get(argument.name) if argument.kwarg_only else in_order[i]
            default = getattr(own, "default", "missing")
            want = argument.default_value
            if argument.has_default_value() and not _same_default(default, want):
                wrong.append((name, argument.name, default, want))
    assert wrong == []


def _same_default(own, want):
    if isinstance(own, torch.dtype):
        return isinstance(want, int)
    if isinstance(want, list):  # an int[2] may be spelled once
        return set(own if isinstance(own, (list, tuple)) else [own]) - {None} == set(want)
    return own == want


def test_refusal_names_the_op_the_inputs_and_the_way_out():
    with pytest.raises(samebits.UnsupportedOpError) as caught:
        torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    for part in ("aten::quantize_per_tensor", "float32", "cpu", "samebits.stock()", "warn"):
        assert part in str(caught.value)


def test_a_composite_that_computes_by_itself_is_refused():
    with pytest.raises(samebits.UnsupportedOpError, match="_choose_qparams_per_tensor"):
        torch._choose_qparams_per_tensor(torch.ones(3))


def test_unknown_dtypes_are_refused():
    with pytest.raises(samebits.UnsupportedOpError, match="float8"):
        torch.mm(*torch.ones(2, 2, 2).to(torch.float8_e4m3fn))


def test_integers_and_meta_tensors_pass():
    x = torch.tensor([[7, -3], [2, 5]])
    assert ((x @ x) % 4 - x // 2 + (x << 1)).sum().item() == 24
    meta = torch.randn(3, 4, device="meta")
    assert torch.nn.functional.linear(meta.exp() * 2, meta, meta[:, 0]).shape == (3, 3)


def test_a_custom_op_is_refused_until_it_is_allowed():
    @torch.library.custom_op("samebits_test::total", mutates_args=())
    def total(x: torch.Tensor) -> torch.Tensor:
        return x.sum()

    x = torch.tensor([2.0**100, 1.0, -(2.0**100)])
    with pytest.raises(samebits.UnsupportedOpError, match=r"samebits_test::total.*allow"):
        total(x)
    samebits.allow(total)
    assert total(x) == 1


def test_a_custom_factory_is_refused():
    @torch.library.custom_op("samebits_test::noise", mutates_args=(), device_types="cpu")
    def noise(device: torch.device) -> torch.Tensor:
        return torch.ones(2, device=device)

    with pytest.raises(samebits.UnsupportedOpError, match="samebits_test::noise"):
        noise(torch.device("cpu"))
    samebits.allow("samebits_test::noise")
    assert noise(torch.device("cpu")).tolist() == [1, 1]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_custom_composite_needs_no_permission(mode):
    with torch.library._scoped_library("samebits_test", "FRAGMENT") as library, mode():
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CompositeImplicitAutograd")
        assert torch.ops.samebits_test.twice(torch.ones(1)).item() == 2


@pytest.mark.parametrize(
    ("op", "error"), [(3, TypeError), ("x", ValueError), ("aten::mm", ValueError)]
)
def test_allow_rejects_what_is_no_foreign_op(op, error):
    with pytest.raises(error):
        samebits.allow(op)


def test_a_kernel_may_come_from_a_file_whose_name_is_not_text():
    """PyTorch 2.10 makes such names by itself, from memory that it has freed."""
    library = torch._C._dispatch_library("FRAGMENT", "garbled", "", b"\xff" * 20, 1)
    try:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", schemas.COMPOSITE, lambda x: x + x, False)
        samebits.disable()
        samebits.enable()
        assert torch.ops.garbled.twice(torch.ones(1)).item() == 2
    finally:
        torch.library._clear_torch_ops_cache(["garbled::twice"])  # torch.export walks that cache
        library.reset()
