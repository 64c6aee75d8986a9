"""The process-wide switch, and what carries it into blocks, backward passes and other processes."""

from samebits import ops
from samebits.dispatch.patches import table
from samebits.dispatch.switch import backward, children  # noqa: F401  # they declare patches
from samebits.dispatch.switch.blocks import Enabled, PerSample, Stock, disable, enable
from samebits.dispatch.switch.state import has_kernels, held, hold, mode

__all__ = [
    "Enabled",
    "PerSample",
    "Stock",
    "disable",
    "enable",
    "has_kernels",
    "held",
    "hold",
    "mode",
]

# These import the modules that declare ops and patches, which Ctrl-C must not interrupt later.
ops.declarations()
table.rows(table.Scope.ENABLED)
