"""What is known about the values in each storage, so that an op's inputs need not be hashed.

It only serves to explain a difference. Whether runs differ is decided by their results alone.
"""

import dataclasses
import hashlib
from typing import Any

from torch import Tensor

from samebits.dispatch.tracing.call_sites import entry_line
from samebits.dispatch.tracing.watching import dense_parts, is_plain
from samebits.evidence.digests import LEAF, digest
from samebits.primitives.bypass import bypass


@dataclasses.dataclass(slots=True)
class _Contents:
    """Kept as an attribute of the storage, so it lives as long as the values do."""

    identity: bytes = b""  # stands for the values, or is empty if they have not been hashed
    view: Any = None  # the view whose digest the identity is
    entered: str = ""  # the line at which the values came from outside PyTorch, if they did
    shared: str = ""  # the line since which code outside PyTorch can change them


def mixed(*values: Any) -> bytes:
    return hashlib.sha256(repr(values).encode()).digest()


def _view(x: Tensor) -> Any:
    return x.shape, x.stride(), x.storage_offset(), x.dtype, x.is_conj(), x.is_neg()


def _contents(x: Tensor, is_new: bool = False) -> _Contents:
    attributes = vars(x.untyped_storage())
    contents = attributes.get("_samebits")
    if contents is None:
        contents = attributes["_samebits"] = _Contents(entered="" if is_new else entry_line())
    return contents


def _is_whole(x: Tensor) -> bool:
    return x.nbytes == x.untyped_storage().nbytes()


def hashed(x: Tensor) -> bytes:
    """The digest of a tensor of any kind."""
    if is_plain(x):
        return digest(x)
    with bypass():
        return b"".join(map(digest, dense_parts(x)))


def read(x: Tensor, *, sparingly: bool = False) -> tuple[bytes, str]:
    """What stands for the tensor's values, and the line where they entered, if they are foreign.

    An op that reads a few rows of a large table asks `sparingly`, and the table is not hashed.
    """
    if not is_plain(x):
        return hashed(x), ""
    contents, view = _contents(x), _view(x)
    if contents.identity and not contents.shared:
        same = view == contents.view
        return contents.identity if same else mixed(contents.identity, view), contents.entered
    if sparingly and x.numel() > LEAF:
        return b"", contents.entered or contents.shared
    if view != contents.view and not x.is_contiguous() and _is_whole(x):
        # In the order of memory it is hashed faster, and serves all other views too.
        in_order = x.detach().permute(sorted(range(x.ndim), key=x.stride, reverse=True))
        if in_order.is_contiguous():
            identity, entered = read(in_order)
            return mixed(identity, view), entered
    identity = digest(x)
    if view == contents.view and identity != contents.identity:
        contents.entered = contents.shared or contents.entered
    is_unchanged = view == contents.view and not contents.entered
    if _is_whole(x):
        contents.identity, contents.view = identity, view
    return identity, "" if is_unchanged else contents.entered or contents.shared


def is_foreign(x: Tensor) -> bool:
    """Whether a tensor holds values that no recorded op has produced."""
    if not is_plain(x):
        return False
    contents = _contents(x)
    if contents.shared and not contents.entered and _view(x) == contents.view:
        read(x)
    return bool(contents.entered)


def wrote(x: Tensor, identity: bytes, entered: str = "") -> None:
    if not is_plain(x):
        return
    contents = _contents(x, is_new=True)
    if _is_whole(x):
        contents.identity, contents.view, contents.entered = identity, _view(x), entered
    else:
        contents.identity = contents.identity and mixed(contents.identity, identity, _view(x))
        contents.view, contents.entered = None, entered or contents.entered


def received(x: Tensor) -> None:
    """Another process writes the tensor."""
    if is_plain(x):
        contents = _contents(x)
        contents.identity, contents.view, contents.entered = b"", None, entry_line()


def is_numpys(x: Tensor) -> bool:
    """Of a tensor made from data. That of a mapped file cannot grow either, but has been seen."""
    storage = x.untyped_storage()
    return not storage.resizable() and "_samebits" not in vars(storage)


def adopted(x: Tensor, *, is_shared: bool = False) -> None:
    """Notes where the memory entered. It is hashed when it is read, as it may not be filled yet."""
    if is_plain(x):
        contents = _contents(x)
        if is_shared:
            contents.shared = contents.shared or entry_line()
