"""Records in one block of memory, which a loader's workers share."""

import pickle
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from priorseg.data.dataset import Record


class PackedRecords(Sequence[Record]):
    """A worker that reads Python objects writes their reference counts, and so copies them.

    Tensors are left shared by a fork, and go into shared memory where workers are spawned.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        block, ends = bytearray(), [0]
        for record in records:
            block += pickle.dumps(record, pickle.HIGHEST_PROTOCOL)
            ends.append(len(block))
        self.block, self.ends = torch.from_numpy(np.frombuffer(block, np.uint8)), torch.tensor(ends)

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[x] for x in index]
        return pickle.loads(self.block[self.ends[index] : self.ends[index + 1]].numpy().data)
