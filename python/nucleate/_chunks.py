"""A matrix that cannot be represented as one NumPy view."""

from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Chunks:
    """Arrays of equal dtype and column count, which the core reads in place as one matrix.

    With `bfloat16`, the arrays are uint16 and hold the bits of that type, which NumPy lacks.
    """

    ndim = 2

    def __init__(self, parts: list[NDArray[Any]], bfloat16: bool = False) -> None:
        self.parts = parts
        self.bfloat16 = bfloat16
        self.row_offsets = list(accumulate(map(len, parts), initial=0))
        self.shape = self.row_offsets[-1], parts[0].shape[1]
        self.dtype = np.dtype(np.float32) if bfloat16 else parts[0].dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("Chunks cannot be converted to one array with copy=False.")
        return np.asarray(self._decode_values(np.concatenate(self.parts)), dtype)

    def __getitem__(self, row_indices: NDArray[Any]) -> NDArray[Any]:
        """Returns a copy of the rows at `row_indices`, a 1-D integer array."""
        selected = np.empty((len(row_indices), self.shape[1]), self.parts[0].dtype)
        part_indices = np.searchsorted(self.row_offsets, row_indices, side="right") - 1
        order = np.argsort(part_indices, kind="stable")
        used_parts, starts = np.unique(part_indices[order], return_index=True)
        for part_index, positions in zip(used_parts, np.split(order, starts)[1:], strict=True):
            local_indices = row_indices[positions] - self.row_offsets[part_index]
            selected[positions] = self.parts[part_index][local_indices]
        return self._decode_values(selected)

    def _decode_values(self, stored: NDArray[Any]) -> NDArray[Any]:
        # A bfloat16 is the upper 16 bits of a float32.
        return (stored.astype(np.uint32) << 16).view(np.float32) if self.bfloat16 else stored
