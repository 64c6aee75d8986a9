"""Checkpoints that know nothing of the number of ranks, and that are whole or absent."""

import io
import os
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

import samebits.contract
from samebits.distributed.ranks import Ranks
from samebits.distributed.replicas import check
from samebits.evidence.fingerprint import fingerprint

_GENERATOR = "torch.default_generator"


def _with_generator(state: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(state, Mapping):
        raise TypeError(
            f'expected a mapping such as {{"model": model}}, not {type(state).__name__}'
        )
    return {**state, _GENERATOR: torch.default_generator}


def _state_of(value: Any) -> Any:
    if isinstance(value, torch.Generator):
        return value.get_state()
    return value.state_dict() if hasattr(value, "state_dict") else value


def save(state: Mapping[str, Any], path: str | os.PathLike[str], ranks: Ranks) -> None:
    entries: dict[str, Any] = {}
    ranks.reports(
        lambda: entries.update({k: _state_of(x) for k, x in _with_generator(state).items()})
    )
    digest = check(entries, ranks)
    contents = {
        "contract": samebits.contract.CONTRACT_VERSION,
        "fingerprint": digest,
        "state": entries,
    }
    ranks.reports(lambda: _write(contents, Path(path)) if ranks.rank == 0 else None)


def _write(contents: dict[str, Any], path: Path) -> None:
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            torch.save(contents, file)
            file.flush()
            os.fsync(file.fileno())
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(draft):
            raise TypeError(
                f"a checkpoint that holds {', '.join(sorted(unsafe))} could not be loaded safely: "
                "store tensors, numbers, strings, and lists or dicts of them"
            )
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(state: Mapping[str, Any], path: str | os.PathLike[str], ranks: Ranks) -> dict[str, Any]:
    data = bytearray()
    entries: dict[str, Any] = {}
    contract = current = samebits.contract.CONTRACT_VERSION

    def read() -> int:
        if ranks.rank == 0:
            data.extend(Path(path).read_bytes())
        return len(data)

    def restore() -> None:
        nonlocal contract
        contract, stored = _parsed(data, path)
        entries.update(stored)
        targets = _with_generator(state)
        for name, target in targets.items():
            if name not in entries:
                raise ValueError(f"the checkpoint {path} has no entry {name!r}")
            if not (isinstance(target, torch.Generator) or hasattr(target, "load_state_dict")):
                raise TypeError(f"{name!r} has no state to load: take it from the result instead")
        for name, target in targets.items():
            is_generator = isinstance(target, torch.Generator)
            (target.set_state if is_generator else target.load_state_dict)(entries.pop(name))

    if length := ranks.reports(read)[0]:
        data.extend(bytes(length - len(data)))
        ranks.broadcast(torch.frombuffer(data, dtype=torch.uint8), 0)
    ranks.reports(restore)
    if contract != current:
        warnings.warn(
            f"{path} was written under contract {contract}. It is restored whole, but later steps "
            f"follow contract {current}, so they may differ from those of the run that wrote it.",
            stacklevel=3,
        )
    return entries


def _parsed(data: bytearray, path: object) -> tuple[int, dict[str, Any]]:
    try:
        contents = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        contract, digest, entries = (contents[key] for key in ("contract", "fingerprint", "state"))
    except Exception as error:
        raise ValueError(
            f"{path} is not a whole checkpoint of samebits.distributed.save"
        ) from error
    if contract not in range(1, samebits.contract.CONTRACT_VERSION + 1):
        raise ValueError(
            f"{path} was written under contract version {contract}, and this samebits has "
            f"{samebits.contract.CONTRACT_VERSION}: upgrade samebits"
        )
    if fingerprint(entries) != digest:
        raise ValueError(
            f"{path} is damaged: its contents do not have the fingerprint that it records"
        )
    return contract, entries
