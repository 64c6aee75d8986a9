"""Runs the cases, and compares their fingerprints with the recorded ones."""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from samebits.dispatch import switch
from samebits.errors import UnsupportedOpError
from samebits.evidence.golden import records
from samebits.evidence.golden.case import DTYPES, Inputs, OpCase, is_float, short_fingerprint
from samebits.evidence.golden.cases import op_cases
from samebits.evidence.golden.derivative_case import is_missing_in_old_pytorch
from samebits.evidence.golden.trainings import TRAININGS
from samebits.primitives.bypass import bypass
from samebits.primitives.nests import tensors_in


class Finding(NamedTuple):
    case: str
    label: str  # the dtype or the training step, unless it is about the whole case
    detail: str

    def __str__(self) -> str:
        return f"{self.case} {self.label}".rstrip() + f": {self.detail}"


@dataclasses.dataclass
class Report:
    matches: int = 0
    failures: list[Finding] = dataclasses.field(default_factory=list)
    skips: list[Finding] = dataclasses.field(default_factory=list)


def select(pattern: str = "", shard: int = 0, shards: int = 1) -> list[str]:
    """The names that a regular expression finds, and of them one in `shards`."""
    return [name for name in (*op_cases(), *TRAININGS) if re.search(pattern, name)][shard::shards]


@contextlib.contextmanager
def running() -> Iterator[None]:
    """samebits is on, and the caller's random stream is put back afterwards."""
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")  # PyTorch's notes on deprecated and experimental ops
        with switch.held("raise"):
            yield


def measure(name: str, device: torch.device) -> records.Prints:
    """A case's fingerprints for all the dtypes that it takes, whatever is recorded."""
    if name in TRAININGS:
        return dict(TRAININGS[name].checkpoints(device))
    case, prints = op_cases()[name], {}
    for dtype in case.dtypes or DTYPES:
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            result = case.result(dtype, device)
            if case.dtypes or dtype != "int64" or any(map(is_float, result)):
                prints[dtype] = short_fingerprint(result)
    return prints


def _raised(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _cannot_hold(case: OpCase, dtype: str, device: torch.device) -> bool:
    """Whether the device lacks the dtype or layout of an input or result, as MPS lacks float64."""
    cpu = torch.device("cpu")
    inputs = Inputs(getattr(torch, dtype.rpartition("-")[2]), cpu, False)(
        [*case.args, *case.kwargs.values()]
    )
    try:
        tensors = tensors_in([inputs, case.result(dtype, cpu)])
    except Exception:  # so the device is not to blame
        return False
    try:
        with bypass():
            for x in tensors:
                x.to(device)
    except (TypeError, RuntimeError):
        return True
    return False


def _check_op(case: OpCase, expected: records.Prints, device: torch.device, report: Report) -> None:
    for dtype, digits in expected.items():
        try:
            found = short_fingerprint(case.result(dtype, device))
        except Exception as error:
            # Refusing keeps the contract, and PyTorch has fewer kernels for other devices.
            is_refusal = isinstance(error, (UnsupportedOpError, NotImplementedError))
            is_excused = device.type != "cpu" and (is_refusal or _cannot_hold(case, dtype, device))
            is_excused = is_excused or is_missing_in_old_pytorch(error)
            findings = report.skips if is_excused else report.failures
            findings.append(Finding(case.name, dtype, _raised(error)))
            continue
        if found == digits:
            report.matches += 1
        else:
            report.failures.append(Finding(case.name, dtype, f"{found}, expected {digits}"))


def _check_training(
    name: str, expected: records.Prints, device: torch.device, report: Report
) -> None:
    agreed = "the start"
    try:
        for step, found in TRAININGS[name].checkpoints(device):
            if found != expected.get(step):
                detail = f"{found}, expected {expected.get(step)}; it forked after {agreed}"
                report.failures.append(Finding(name, step, detail))
                return
            report.matches, agreed = report.matches + 1, step
    except Exception as error:
        report.failures.append(Finding(name, f"after {agreed}", _raised(error)))


def check(
    names: Sequence[str] | None = None,
    device: torch.device | str = "cpu",
    progress: Callable[[str], object] = lambda name: None,
) -> Report:
    """Runs the cases named, by default all. `progress` is told of each before it runs."""
    expected, report = records.read(), Report()
    device = torch.device(device)
    with running():
        for name in select() if names is None else names:
            progress(name)
            case = op_cases().get(name)
            if case and not case.is_available:
                report.skips.append(Finding(name, "", "this PyTorch has no such op"))
            elif not expected.get(name):
                report.failures.append(Finding(name, "", "no fingerprint is recorded"))
            elif case:
                _check_op(case, expected[name], device, report)
            elif TRAININGS[name].autocast and not torch.amp.is_autocast_available(device.type):
                report.skips.append(Finding(name, "", "the device has no autocast"))
            else:
                _check_training(name, expected[name], device, report)
    return report
