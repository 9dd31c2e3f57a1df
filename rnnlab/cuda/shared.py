"""Theano shared variables, such as weights, whose values live on the GPU."""

from typing import Any

import numpy as np
from theano.tensor import sharedvar

from rnnlab.cuda import driver
from rnnlab.cuda.registry import fits_on_gpu
from rnnlab.cuda.transfers import download, upload, write


class DeviceStorage(list[Any]):
    """Theano keeps a variable's value in a list of one item. This list keeps it on the GPU.

    Theano's own code reads and writes NumPy arrays as usual, and only our linker uses `array`.
    A new value of the same shape is written in place, so that recorded CUDA graphs see it.
    """

    def __init__(self, value: np.ndarray) -> None:
        super().__init__([None])
        with driver.active():
            self.array = upload(value)

    def __getitem__(self, index: Any) -> Any:
        with driver.active():
            return download(self.array)

    def __setitem__(self, index: Any, value: Any) -> None:
        value = np.asarray(value, self.array.dtype)
        with driver.active():
            is_same_shape = value.shape == self.array.shape
            self.array = write(self.array, value) if is_same_shape else upload(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage_for, (self[0],)


def storage_for(value: np.ndarray) -> list[Any]:
    """Return storage for an unpickled shared variable: on the GPU if one is in use, else a list."""
    return DeviceStorage(value) if driver.is_started() else [value]


class DeviceSharedVariable(sharedvar.TensorSharedVariable):
    def zero(self, borrow: bool = False) -> None:
        """Set the variable to zero. With `borrow`, Theano's own method would zero a host copy."""
        self.set_value(np.zeros_like(self.get_value()))


def device_shared(value: object, name: str | None = None, **options: Any) -> DeviceSharedVariable:
    """Return a shared variable on the GPU; `theano.shared` calls this.

    Raises TypeError if the value must stay on the host, so that Theano tries its own constructors.
    """
    is_array = isinstance(value, np.ndarray)
    constructor = sharedvar.tensor_constructor if is_array else sharedvar.scalar_constructor
    on_host = constructor(value, name, **options)
    if not fits_on_gpu(on_host) or options.get("target") == "cpu":
        raise TypeError("this variable stays on the host")
    on_host.container.storage = DeviceStorage(on_host.container.value)
    return DeviceSharedVariable(name, on_host.type, None, None, container=on_host.container)
