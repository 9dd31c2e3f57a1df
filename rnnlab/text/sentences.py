"""Compact storage for many sentences of token ids."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from rnnlab.text.disk_arrays import concatenate_columns_on_disk, concatenate_on_disk, in_blocks


@dataclass(frozen=True, eq=False)
class Sentences:
    """Sentences stored in one flat array of ids. Sentence i is ids[offsets[i]:offsets[i + 1]]."""

    ids: np.ndarray  # the token ids of all the sentences, end to end, as int32
    offsets: np.ndarray  # where each sentence starts in `ids`, and then the total length, as int64

    @classmethod
    def from_lengths(cls, ids: ArrayLike, lengths: ArrayLike) -> "Sentences":
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        return cls(np.asarray(ids, np.int32), offsets)

    @classmethod
    def concatenate(cls, blocks: Iterable["Sentences"]) -> "Sentences":
        """Join blocks of sentences. The result is kept on disk and memory-mapped if it is large."""

        def ids_and_offsets() -> Iterator[tuple[ArrayLike, ArrayLike]]:
            yield [], [0]
            total = 0
            for block in blocks:
                yield block.ids, total + block.offsets[1:]
                total += len(block.ids)

        return cls(*concatenate_columns_on_disk(ids_and_offsets(), [np.int32, np.int64]))

    def count(self, token_id: int) -> int:
        """Return how often an id occurs, without making a temporary array as long as the ids."""
        return sum(int(np.count_nonzero(block == token_id)) for block in in_blocks(self.ids))

    def ids_without(self, token_id: int) -> np.ndarray:
        """Return all the ids except this one, as a flat array that is on disk if it is large."""
        blocks = (block[block != token_id] for block in in_blocks(self.ids))
        return concatenate_on_disk(blocks, np.int32)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def select(self, indices: ArrayLike) -> "Sentences":
        """Return a copy of the sentences at these indices, in the given order."""
        rows = np.asarray(indices, np.int64)
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        places += np.arange(len(places))
        return Sentences.from_lengths(self.ids[places], lengths)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.ids[self.offsets[:-1][index] : self.offsets[1:][index]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.ids[start:end] for start, end in pairwise(self.offsets))
