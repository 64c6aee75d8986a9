"""Guards the ops that are defined or loaded while samebits is on."""

import contextlib
from typing import Any

from samebits.dispatch.core import catalogue, devices, schemas
from samebits.dispatch.overrides.registration import overriding, registrations
from samebits.dispatch.patches.table import patch

_REASON = "A new op is refused until it is allowed."


def _full_name(library: Any, op: Any) -> str:
    name = op if isinstance(op, str) else op.name()
    return name if "::" in name else f"{library.ns}::{name}"


@patch("torch._ops:_get_packet", reason=_REASON)
def _after_lookup(lookup: Any, name: str, module: str) -> Any:
    packet, overloads = lookup(name, module)
    if packet is not None:
        registrations.guard(f"{name}.{overload}".removesuffix(".") for overload in overloads)
    return packet, overloads


@patch("torch.library:Library.define", reason=_REASON)
def _after_define(define: Any, library: Any, *args: Any, **kwargs: Any) -> Any:
    name = define(library, *args, **kwargs)
    registrations.guard([_full_name(library, name)])
    return name


@patch("torch.library:Library.impl", reason="A new kernel may take the place of our guard.")
def _after_impl(
    impl: Any, library: Any, op: Any, fn: Any, dispatch_key: str = "", **kwargs: Any
) -> None:
    key = dispatch_key or library.dispatch_key
    if key.removeprefix("Autograd").removeprefix("Autocast") in devices.CARRIED:
        with overriding():
            impl(library, op, fn, dispatch_key, **kwargs)
        return registrations.note_kernel(_full_name(library, op), key)
    if key.startswith("Autocast") and _full_name(library, op) in catalogue.libraries():
        with overriding():  # our policy for these ops is the library's own
            return impl(library, op, fn, dispatch_key, **kwargs)
    if key not in ("BackendSelect", schemas.COMPOSITE, ""):
        return impl(library, op, fn, dispatch_key, **kwargs)
    is_factory = key == "BackendSelect"
    with overriding() if is_factory else contextlib.nullcontext():
        impl(library, op, fn, dispatch_key, **kwargs)
    registrations.guard([_full_name(library, op)], again=is_factory)


@patch("torch._ops:_Ops.load_library", reason=_REASON)
def _after_load(load: Any, *args: Any) -> None:
    load(*args)
    registrations.guard_all()
