"""An epoch's batches, which follow from the seed and its number, and a checkpoint's position."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from samebits.distributed.trainer.generators import Generators, held_by
from samebits.evidence.fingerprint import fingerprint

_FILE = "samebits.json"


def _digest(batch: Any) -> str:
    """A batch may hold any object. One that has no fingerprint counts by its type."""
    if isinstance(batch, Mapping):
        return fingerprint({str(key): _digest(value) for key, value in batch.items()})
    try:
        return fingerprint(batch)
    except (TypeError, ValueError):
        is_list = isinstance(batch, (list, tuple))
        return fingerprint([_digest(x) for x in batch] if is_list else type(batch).__name__)


class Epoch:
    """One pass over a loader. Iterating over it again goes on from where it stands."""

    def __init__(self, loader: Any, number: int, seed: int) -> None:
        self.number, self.has_ended = number, False
        self.taken, self.digest = 0, ""
        """The number of batches so far, and a fingerprint of them all."""
        self._generators = Generators((seed, "epoch", number), held_by([loader]))
        with self._generators.in_use():
            if hasattr(loader, "set_epoch"):
                loader.set_epoch(number)
            self._batches = iter(loader)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        with self._generators.in_use():
            batch = next(self._batches)
        self.taken, self.digest = self.taken + 1, fingerprint([self.digest, _digest(batch)])
        return batch


@dataclasses.dataclass
class Position:
    """What a checkpoint needs beside the trainer's own files. None of it depends on the ranks."""

    contract: int
    batch_size: int
    micro_batches: int
    seed: int
    epoch: int
    has_ended: bool
    taken: int
    digest: str
    model: str

    def save(self, folder: str) -> None:
        Path(folder, _FILE).write_text(json.dumps(dataclasses.asdict(self), indent=2) + "\n")

    @classmethod
    def load(cls, folder: str) -> "Position":
        try:
            position = cls(**json.loads(Path(folder, _FILE).read_text()))
            if any(type(getattr(position, f.name)) is not f.type for f in dataclasses.fields(cls)):
                raise TypeError("an entry has the wrong type")
        except FileNotFoundError:
            raise ValueError(
                f"{folder} has no {_FILE}, so its run cannot be resumed exactly. A prepared "
                "trainer writes one unless save_only_model is set. To begin a new run from these "
                "weights, load them into the model."
            ) from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{Path(folder, _FILE)} is damaged: {error}") from None
        return position

    def replay(self, loader: Any, seed: int) -> Epoch:
        """Fetches the batches again, since a collator or a dataset may draw or count as it goes."""
        epoch = Epoch(loader, self.epoch, seed)
        for _ in itertools.islice(epoch, self.taken):
            pass
        if epoch.digest != self.digest:
            raise ValueError(
                f"The first {self.taken} batches of epoch {self.epoch} are not those on which the "
                "checkpoint was trained. Use the same dataset, collator, data_seed and sampling, "
                "and keep no state in them from one epoch for the next: `set_epoch` tells a "
                "dataset the epoch."
            )
        return epoch
