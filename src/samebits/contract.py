"""The version of docs/contract.md that this package keeps."""

CONTRACT_VERSION = 2
"""Results with the same contract version have the same bits."""
