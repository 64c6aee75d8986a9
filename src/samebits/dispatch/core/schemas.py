"""What the dispatcher knows about an op."""

import functools
from typing import Any, NamedTuple

import torch

COMPOSITE = "CompositeImplicitAutograd"

all_names = torch._C._dispatch_get_all_op_names
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


def handle(name: str) -> Any:
    """The operator of a full name, such as "aten::add.Tensor"."""
    op, _, overload = name.partition(".")
    return torch._C._dispatch_find_schema_or_throw(op, overload)


def overload(name: str) -> Any:
    """The callable of a full name. Without a namespace it is ATen's."""
    namespace, _, rest = name.rpartition("::")
    packet, _, which = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), which or "default")


def new_library(namespace: str) -> Any:
    """A holder of kernels. PyTorch 2.10 leaves a short file name, as the default is, dangling."""
    return torch._C._dispatch_library("IMPL", namespace, "", __file__, 0)


def registrations(name: str) -> list[str]:
    """A line for each kernel of an op, with the file that registered it, which may be any bytes."""
    try:
        return torch._C._dispatch_dump(name).splitlines()
    except UnicodeDecodeError as error:
        return [line.decode(errors="replace") for line in error.object.splitlines()]


def is_composite(name: str) -> bool:
    """Whether the op is only a composite, which is taken apart before it reaches a kernel."""
    return has_kernel(name, COMPOSITE) and not any(
        has_kernel(name, key) for key in ("CPU", "CUDA", "CompositeExplicitAutograd")
    )


def family(name: str) -> str:
    """The name without namespace, overload or the underscore of an in-place op."""
    base = name.partition("::")[2].partition(".")[0]
    return base if base.endswith("__") else base.removesuffix("_")


class Signature(NamedTuple):
    inputs: tuple[tuple[str, str], ...]  # names and types, less the out= arguments
    outs: tuple[str, ...]
    mutates_first: bool


@functools.cache
def signature(name: str) -> Signature:
    arguments = handle(name).schema().arguments
    outs = tuple(a.name for a in arguments if a.is_out)
    inputs = tuple((a.name, str(a.type)) for a in arguments if not a.is_out)
    first = arguments[0] if inputs else None
    return Signature(inputs, outs, bool(first and first.alias_info and first.alias_info.is_write))


_TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory"}


def is_variant_of(variant: str, name: str) -> bool:
    """Whether an overload of the same family is the in-place or out= spelling of `name`."""
    own, other = signature(name), signature(variant)
    if own.outs or own.mutates_first > other.mutates_first:
        return False
    if not other.outs and other.mutates_first == own.mutates_first:
        return False
    inputs = own.inputs
    if other.outs and any(argument == "layout" for argument, _ in inputs):
        inputs = tuple(entry for entry in inputs if entry[0] not in _TENSOR_OPTIONS)
    return [kind for _, kind in inputs] == [kind for _, kind in other.inputs]
