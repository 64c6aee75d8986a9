"""Unmodified PyTorch gives the exact result, rounded once: the same bits everywhere.

import samebits
samebits.enable()
"""

from samebits import distributed
from samebits.api import (
    allow,
    disable,
    enable,
    enabled,
    fingerprint,
    info,
    is_enabled,
    per_sample,
    stock,
)
from samebits.contract import CONTRACT_VERSION
from samebits.errors import UnsupportedOpError

__all__ = [
    "CONTRACT_VERSION",
    "UnsupportedOpError",
    "allow",
    "disable",
    "distributed",
    "enable",
    "enabled",
    "fingerprint",
    "info",
    "is_enabled",
    "per_sample",
    "stock",
]
