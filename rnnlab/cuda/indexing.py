"""Indexing with arrays of integers, by NumPy's rules: x[ids], and x[ids] += values."""

from collections.abc import Sequence
from math import prod

import numpy as np

from rnnlab.cuda.array import DeviceArray, empty
from rnnlab.cuda.elementwise import C_TYPES, contiguous, elementwise
from rnnlab.cuda.transfers import index_error_flag

Index = DeviceArray | slice | None

ADD_OFFSET = """
int64_t position = index < 0 ? index + size : index;
if (position < 0 || position >= size)
    position = 0, *(unsigned char *)error_flag = 1;
out = offset + position * stride;
"""

# CUDA for an argsort: each key finds its position by counting the keys that come before it.
ARGSORT = """
int64_t rank = 0;
#pragma unroll 8
for (int64_t other = 0; other < length; other++)
    rank += (&first)[other] < key || ((&first)[other] == key && other < i);
(&out)[rank - i] = i;
"""

# CUDA for x[ids] = values or x[ids] += values. The first thread for each element of x applies all
# the values that are meant for that element, in their order. Atomics would add them in any order,
# so results would not be reproducible.
SCATTER = """
const int64_t *sorted = (const int64_t *)order, *offset = (const int64_t *)offsets;
const int64_t start = i / row_size, mine = offset[sorted[start]];
if (start == 0 || offset[sorted[start - 1]] != mine)
    for (int64_t k = start; k < length && offset[sorted[k]] == mine; k++)
        (&out)[mine] {operator} ((const {c_type} *)values)[sorted[k] * row_size + i % row_size];
"""


def argsort(keys: DeviceArray) -> DeviceArray:
    """Return the stable argsort of a contiguous vector.

    Its cost is quadratic, which is acceptable for the ids of one batch.
    """
    order = empty(keys.shape, "int64")
    return elementwise(ARGSORT, order, key=keys, first=keys[:1], length=keys.size)


class Selection:
    """Reads or writes x[indices] on the GPU, where some of the indices are arrays of integers.

    The elements are treated as rows that start at `offsets` from the start of x. A row spans the
    axes that are sliced or not indexed at all.
    """

    def __init__(self, x: DeviceArray, indices: Sequence[Index]) -> None:
        arrays = {n: index for n, index in enumerate(indices) if isinstance(index, DeviceArray)}
        x = x[tuple(slice(None) if n in arrays else index for n, index in enumerate(indices))]
        index_shape = np.broadcast_shapes(*(index.shape for index in arrays.values()))
        row_axes = [axis for axis in range(x.ndim) if axis not in arrays]

        self.offsets = empty(index_shape, "int64")
        for n, (axis, index) in enumerate(arrays.items()):
            if self.offsets.size and not x.shape[axis]:
                raise IndexError("cannot index an axis of size 0")
            elementwise(
                ADD_OFFSET,
                self.offsets,
                offset=self.offsets if n else 0,
                index=index,
                size=x.shape[axis],
                stride=x.strides[axis],
                error_flag=index_error_flag().ctypes.data,
            )
        first_row = x.transpose(row_axes)
        self.row_size = prod(first_row.shape)
        self.first_rows = first_row.broadcast_to(index_shape + first_row.shape)

        # As in NumPy, the index's axes take the place of the index arrays if those are neighbours,
        # and otherwise come first. `axes` lists the axes of `first_rows` in that order.
        are_neighbours = max(arrays) - min(arrays) == len(arrays) - 1
        rank, place = len(index_shape), min(arrays) if are_neighbours else 0
        rest = range(rank, self.first_rows.ndim)
        self.axes = [*rest[:place], *range(rank), *rest[place:]]

    def read(self) -> DeviceArray:
        rows = empty(self.first_rows.shape, self.first_rows.dtype)
        offset = self.offsets[(*[slice(None)] * self.offsets.ndim, *[None] * self.row_rank)]
        elementwise("out = (&first)[offset];", rows, first=self.first_rows, offset=offset)
        return rows.transpose(self.axes)

    @property
    def row_rank(self) -> int:
        return self.first_rows.ndim - self.offsets.ndim

    def write(self, values: DeviceArray, operator: str) -> None:
        """Assign `values` to the selected elements of x, or add them if `operator` is "+="."""
        shape = self.first_rows.transpose(self.axes).shape
        rows = contiguous(values.broadcast_to(shape).transpose(np.argsort(self.axes).tolist()))
        order = argsort(self.offsets.reshape([self.offsets.size]))
        elementwise(
            SCATTER.format(operator=operator, c_type=C_TYPES[rows.dtype.name]),
            self.first_rows,
            order=order.address,
            offsets=self.offsets.address,
            values=rows.address,
            length=order.size,
            row_size=self.row_size,
        )
