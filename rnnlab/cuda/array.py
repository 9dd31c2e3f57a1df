"""An array in the GPU's memory, and the views of it that need no kernel."""

import operator
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rnnlab.cuda import driver, memory
from rnnlab.cuda.driver import api, call

Shape = tuple[int, ...]


class DeviceArray:
    """An array in the GPU's memory. Unlike NumPy's, its strides count elements and not bytes."""

    __slots__ = ("block", "address", "shape", "strides", "dtype")

    def __init__(
        self, block: memory.Block, address: int, shape: Shape, strides: Shape, dtype: np.dtype
    ) -> None:
        self.block, self.address = block, address
        self.shape, self.strides, self.dtype = shape, strides, dtype

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def layout(self) -> tuple[int, Shape, Shape]:
        """The address, shape and strides. Arrays with equal layouts are views of the same data."""
        return self.address, self.shape, self.strides

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return all(size == 1 or stride == expected for size, stride, expected in axes)

    def address_of(self, offset: int) -> int:
        return self.address + offset * self.itemsize

    def view(self, shape: Iterable[int], strides: Iterable[int], offset: int = 0) -> "DeviceArray":
        address = self.address_of(offset)
        return DeviceArray(self.block, address, tuple(shape), tuple(strides), self.dtype)

    def __getitem__(self, index: Any) -> "DeviceArray":
        """Return a view of the array, indexed by integers, slices and None as in NumPy."""
        shape, strides, offset, axis = [], [], 0, 0
        for item in index if isinstance(index, tuple) else (index,):
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            size, stride = self.shape[axis], self.strides[axis]
            axis += 1
            if isinstance(item, slice):
                positions = range(size)[item]
                shape.append(len(positions))
                strides.append(stride * positions.step)
                offset += stride * positions.start if positions else 0
            elif -size <= (position := operator.index(item)) < size:
                offset += stride * (position % size)
            else:
                raise IndexError(f"index {position} is out of bounds for an axis of size {size}")
        return self.view((*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]), offset)

    def transpose(self, axes: Sequence[int | str]) -> "DeviceArray":
        """Return a view with reordered axes.

        As in Theano's `dimshuffle`, "x" adds an axis of size 1.
        """
        shape = (1 if isinstance(axis, str) else self.shape[axis] for axis in axes)
        strides = (0 if isinstance(axis, str) else self.strides[axis] for axis in axes)
        return self.view(shape, strides)

    def reshape(self, shape: Iterable[int]) -> "DeviceArray":
        """Return a view with a new shape. The array must be contiguous; one size may be -1."""
        assert self.is_contiguous
        sizes = [int(size) for size in shape]
        if sizes.count(-1) == 1 and (others := -prod(sizes)) > 0:
            sizes[sizes.index(-1)] = self.size // others
        if prod(sizes) != self.size or any(size < 0 for size in sizes):
            raise ValueError(f"cannot reshape an array of shape {self.shape} to {tuple(sizes)}")
        return self.view(sizes, contiguous_strides(sizes))

    def broadcast_to(self, shape: Shape) -> "DeviceArray":
        if shape == self.shape:
            return self
        added = len(shape) - self.ndim
        axes = list(zip(self.shape, self.strides, shape[added:], strict=False))
        if added < 0 or any(size not in (1, wanted) for size, _, wanted in axes):
            raise ValueError(f"cannot broadcast an array of shape {self.shape} to {shape}")
        strides = (0 if size == 1 else stride for size, stride, _ in axes)
        return self.view(shape, (*[0] * added, *strides))


def contiguous_strides(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def array_at(block: memory.Block, offset: int, shape: Shape, dtype: DTypeLike) -> DeviceArray:
    """Return a contiguous GPU array that starts `offset` bytes into an existing allocation."""
    strides = contiguous_strides(shape)
    return DeviceArray(block, block.address + offset, shape, strides, np.dtype(dtype))


def empty(shape: Iterable[Any], dtype: DTypeLike) -> DeviceArray:
    sizes = tuple(map(int, shape))
    if any(size < 0 for size in sizes):
        raise ValueError(f"an array cannot have the shape {sizes}")
    return array_at(memory.allocate(prod(sizes) * np.dtype(dtype).itemsize), 0, sizes, dtype)


def zeros(shape: Iterable[Any], dtype: DTypeLike) -> DeviceArray:
    array = empty(shape, dtype)
    if array.size:
        call(api.cuMemsetD8Async, array.address, 0, array.nbytes, driver.gpu.stream)
    return array
