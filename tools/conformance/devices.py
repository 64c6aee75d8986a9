"""Compares an operator's bits on a device with those on the CPU."""

import functools
import traceback

import torch
from checks import Outcome, attempt, call, copied, gradients, samples_of, weights_for
from freedom import UNINITIALISED
from tensors import Mismatch, mapped, require_same, tensors_in
from torch.autograd import forward_ad

import samebits
from samebits.primitives.bypass import bypass

_KEEP_ARGUMENTS = ("tensor_split",)  # PyTorch wants them on the CPU, whatever the device
_NOT_FOR_DEVICES = {
    "broadcast_shapes": "takes no tensor",
    "narrow_copy": "PyTorch has its out= form only for the CPU",
    "to": "its samples name the CPU",
}


def _moved(x, device):
    """With the same layout, since as_strided reads around the elements."""
    if x.layout is not torch.strided or x.is_conj() or x.is_neg():
        return x.to(device)
    memory = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    return memory.to(device).as_strided(x.shape, x.stride(), x.storage_offset())


def _on_device(op, inputs, device):
    first, args, kwargs = copied(inputs, functools.partial(_moved, device=device))
    if op.name in _KEEP_ARGUMENTS:
        args = inputs[1]
    if "device" in kwargs or not tensors_in(inputs):
        kwargs["device"] = device
    return first, tuple(device if isinstance(x, str) and x == "cpu" else x for x in args), kwargs


def _second_derivative(op, inputs):
    results = [r for r in tensors_in(call(op.op, inputs)) if r.requires_grad]
    leaves = [x for x in tensors_in(inputs) if x.requires_grad]
    first = torch.autograd.grad(results, leaves, results, create_graph=True, materialize_grads=True)
    return first, gradients(first, inputs)


def _tangent(op, inputs):
    def dual(x):
        return forward_ad.make_dual(x.detach(), weights_for([x])[0]) if x.requires_grad else x

    with forward_ad.dual_level():
        return mapped(lambda y: forward_ad.unpack_dual(y)[1], call(op.op, mapped(dual, inputs)))


def _outputs(op, inputs):
    """The results and their derivatives, and the results of the out= and in-place spellings."""
    results = call(op.op, inputs)
    found = {"the result": results, "the gradient": attempt(gradients, results, inputs)}
    if any(x.requires_grad for x in tensors_in(results)):
        found["the second derivative"] = attempt(_second_derivative, op, inputs)
        found["the tangent"] = attempt(_tangent, op, inputs)
    plain = mapped(torch.Tensor.detach, inputs)
    if op.supports_out and all(x.layout is torch.strided for x in tensors_in(results)):
        out = mapped(lambda x: x.new_empty(x.shape), results)
        found["out="] = attempt(lambda: call(op.op, plain, out=out))
    if op.inplace_variant:
        found["in place"] = attempt(call, op.inplace_variant, copied(plain))
    return found


def _holds(device, tensors):
    """Whether the device has their dtypes and layouts: MPS, for one, has no float64."""

    def is_held(x):
        there = x.detach().to(device)
        return x.layout in (torch.strided, torch.sparse_coo) or there.values() is not None

    with bypass():
        return all(attempt(is_held, x) for x in tensors_in(tensors))


def _check(op, inputs, device):
    there = _on_device(op, inputs, device) if _holds(device, inputs) else None
    wanted = attempt(_outputs, op, inputs)
    if there is None or wanted is None or not _holds(device, wanted):
        return
    got = _outputs(op, there)
    for label in wanted:
        if wanted[label] is None:
            continue
        if got[label] is None:
            raise Mismatch(f"{label} fails on the device")
        devices = {x.device.type for x in tensors_in(got[label])}
        if "cpu" in devices and tensors_in(there):
            raise Mismatch(f"{label} is on the CPU")
        if op.full_name not in UNINITIALISED:
            require_same(
                mapped(torch.Tensor.cpu, got[label]), wanted[label], f"{label} on the device"
            )


def check_on_device(op, dtype, device, most, verbose):
    if op.name in _NOT_FOR_DEVICES:
        return Outcome("ok", f"not compared: {_NOT_FOR_DEVICES[op.name]}")
    try:
        for inputs in samples_of(op, dtype, most):
            _check(op, inputs, device)
    except Exception as error:
        if verbose:
            traceback.print_exc()
        status = "refused" if isinstance(error, samebits.UnsupportedOpError) else "wrong"
        return Outcome(status, f"{type(error).__name__}: {error}"[:300])
    return Outcome("ok")
