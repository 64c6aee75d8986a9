"""Keeps torch.compile and TorchScript from running kernels and formulas of their own."""

from typing import Any

from samebits.dispatch.patches.table import Setting, add, patch, switch_off


def _force_eager(frames: Any) -> Any:
    wanted, frames._stance = frames._stance, frames.DynamoStance("force_eager")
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


add(
    Setting(
        "torch._C:_jit_set_profiling_mode",
        "From its second call on, TorchScript would swap in derivative formulas of its own.",
        lambda native: native._jit_set_profiling_mode(False),
        lambda native, mode: native._jit_set_profiling_mode(mode),
    )
)

for _getter, _setter in (
    ("_jit_texpr_fuser_enabled", "_jit_set_texpr_fuser_enabled"),
    ("_jit_can_fuse_on_cpu", "_jit_override_can_fuse_on_cpu"),
    ("_jit_can_fuse_on_gpu", "_jit_override_can_fuse_on_gpu"),
):
    switch_off(
        f"torch._C:{_setter}", _getter, reason="TorchScript's fusers emit their own kernels."
    )
