"""Whether a run has got other values from NumPy or `math` than stock would have given it.

Contract 1 left both alone, so that explains why a run parts from one of its receipts.
"""

from samebits.primitives import cpu


def reset(*, is_on: bool) -> None:
    """While it is on, NumPy's functions run both ways until one differs."""
    if cpu.native:  # otherwise the run is on stock
        cpu.native.set_audit(is_on, False)


def is_undecided() -> bool:
    return cpu.native.read_audit() == (True, False)


def note_difference() -> None:
    if is_undecided():
        cpu.native.set_audit(True, True)


def has_differed() -> bool:
    return bool(cpu.native) and cpu.native.read_audit()[1]
