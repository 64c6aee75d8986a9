"""One model from a transformers `Trainer` at any world size.

Every rank runs the trainer as one process would that accumulates the whole global batch. Only the
forward and backward passes of the micro-batches are shared out. Nothing here imports transformers.
"""
