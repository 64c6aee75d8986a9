"""Keeps torch.compile, Inductor and Triton from running kernels of their own."""

import contextlib
import sys
from typing import Any

from samebits.dispatch.core import capture, foreign, refusal
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import Setting, add, patch
from samebits.primitives.bypass import bypass


class _EagerStance:
    """Lets Dynamo run only for a tool that needs its graph: strict export, or a traced `cond`."""

    def __init__(self, frames: Any) -> None:
        self._eager, self._default = frames.DynamoStance("force_eager"), frames.DynamoStance()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._default if capture.is_building_graph() else self._eager, name)


def _force_eager(frames: Any) -> Any:
    wanted, frames._stance = frames._stance, _EagerStance(frames)
    return wanted


_stance = add(
    Setting(
        "torch._dynamo.eval_frame:_stance",
        "torch.compile emits its own kernels.",
        _force_eager,
        lambda frames, stance: setattr(frames, "_stance", stance),
    )
)


@patch(
    "torch._dynamo.decorators:_set_stance",
    reason="A stance that is asked for takes effect once samebits is off.",
)
def _postpone(_: Any, stance: Any) -> Any:
    before, _stance.wanted = _stance.wanted, stance
    return before


def without_compiled_autograd() -> contextlib.AbstractContextManager[Any]:
    """The stance keeps it from starting, but it may have started before samebits did."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    is_on = module is not None and module.compiled_autograd_enabled
    return module._disable() if module and is_on else contextlib.nullcontext()


@patch("torch._inductor.compile_fx:compile_fx", reason="Inductor emits its own kernels.")
def _uncompiled(compile_fx: Any, model_: Any, *args: Any, **kwargs: Any) -> Any:
    if not is_active():
        return compile_fx(model_, *args, **kwargs)
    return lambda *inputs, **keywords: model_(*inputs, **keywords)


_FOR_LATER = "Code that is compiled to be stored is PyTorch's own, and is refused when it is run."


@patch("torch._inductor.compile_fx:compile_fx_aot", reason=_FOR_LATER)
def _compile_as_stock(compile_fx: Any, *args: Any, **kwargs: Any) -> Any:
    with bypass():
        return compile_fx(*args, **kwargs)


@patch("torch._inductor.standalone_compile:standalone_compile", reason=_FOR_LATER)
def _compile_standalone(compile_fx: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("aot"):
        return _compile_as_stock(compile_fx, *args, **kwargs)
    return compile_fx(*args, **kwargs)


def _refuse_generated(name: str, reason: str) -> None:
    if is_active() and not foreign.is_inside_allowed():
        refusal.refuse(name, (), reason)


@patch(
    "torch._inductor.output_code:CompiledFxGraph.__call__",
    reason="The graph was compiled before enable() or inside stock(), or comes from a file.",
)
def _run_inductor(run: Any, *args: Any, **kwargs: Any) -> Any:
    _refuse_generated("A graph compiled by Inductor", "compile it with samebits on to run its ops")
    return run(*args, **kwargs)


@patch(
    "torch._C:_aoti.AOTIModelPackageLoader.run",
    "torch._C:_aoti.AOTIModelPackageLoader.boxed_run",
    "torch._C:_aoti.AOTIModelContainerRunnerCpu.run",
    reason="A model that AOTInductor compiled has its own kernels.",
)
def _run_ahead_of_time(run: Any, *args: Any, **kwargs: Any) -> Any:
    _refuse_generated("A model compiled by AOTInductor", "the exported program itself would run")
    return run(*args, **kwargs)


@patch("torch._export:aot_load", reason="Only builds for CUDA have the class of its runner.")
def _load_ahead_of_time(load: Any, *args: Any, **kwargs: Any) -> Any:
    model = load(*args, **kwargs)
    return lambda *inputs, **keywords: _run_ahead_of_time(model, *inputs, **keywords)


@patch("torch.cuda.jiterator:_JittedFunction.__call__", reason="It compiles the program's CUDA.")
def _run_jiterator(run: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    _refuse_generated(f"jiterator's {function.kernel_name}", "it computes by itself")
    return run(function, *args, **kwargs)


_TRITON = "A Triton kernel computes outside PyTorch's dispatcher."


def _refuse_triton(kernel: str) -> None:
    """Whatever its arguments: integers may be the addresses of floats."""
    name = f"triton::{kernel}"
    if not foreign.is_allowed(name):
        _refuse_generated(name, "a Triton kernel, which computes by itself")


@patch("triton.runtime.jit:JITFunction.run", reason=_TRITON)
def _launch(run: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs.get("warmup"):  # which only compiles
        _refuse_triton(kernel.fn.__name__)
    return run(kernel, *args, **kwargs)


@patch("triton.runtime.interpreter:GridExecutor.__call__", reason=_TRITON)
def _interpret(run: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs.get("warmup"):
        _refuse_triton(executor.fn.__name__)
    return run(executor, *args, **kwargs)


@patch("triton.compiler.compiler:CompiledKernel.launch_metadata", reason=_TRITON)
def _launch_compiled(describe: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Each launch asks for this, even through a launcher that was made before `enable()`."""
    _refuse_triton(kernel.name)
    return describe(kernel, *args, **kwargs)
