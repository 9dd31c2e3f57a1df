"""The bridge from a plain C function to a Theano Op."""

import sys
import zlib
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from rnnlab.backend import T, Tensor, theano


@cache
def read_source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class Kernel(theano.Op):
    """An Op that calls `function(sizes..., inputs..., outputs...)` from its `sources`.

    `inputs` and `outputs` give each array's shape in named sizes, such as "T B H". The sizes are
    passed in the order in which they first appear, and checked wherever they appear again. The
    shape "" is a scalar and "size" is any shape. Arrays named in `integers` are int32.
    """

    __props__: tuple[str, ...] = ("function",)
    function: ClassVar[str]
    sources: tuple[str, ...]
    macros: dict[str, int] = {}
    inputs: ClassVar[dict[str, str]]
    outputs: ClassVar[dict[str, str]] = {}
    integers: ClassVar[tuple[str, ...]] = ()
    destroy_map: ClassVar[dict[int, list[int]]] = {}  # a kernel has these or `outputs`, not both

    def make_node(self, *values: Any) -> Any:
        dtype = T.as_tensor_variable(values[0]).dtype
        inputs = [
            T.cast(T.as_tensor_variable(value), "int32" if name in self.integers else dtype)
            for name, value in zip(self.inputs, values, strict=True)
        ]
        for (name, shape), value in zip(self.inputs.items(), inputs, strict=True):
            if shape != "size" and value.ndim != len(shape.split()):
                raise TypeError(f"{self.function}: {name} should have the shape ({shape})")
        outputs = [inputs[n].type() for n in self.destroy_map]
        outputs += [T.tensor(dtype, [False] * len(s.split())) for s in self.outputs.values()]
        return theano.Apply(self, inputs, outputs)

    def make_thunk(
        self, node: Any, storage: Any, computed: Any, no_recycling: Any, impl: Any = None
    ) -> Any:
        """Compile, even in Theano's Python mode: the plain graph is the Python version."""
        return super().make_thunk(node, storage, computed, no_recycling, "c")

    def c_support_code_apply(self, node: Any, name: str) -> str:
        macros = {"REAL": "float" if node.inputs[0].dtype == "float32" else "double", **self.macros}
        defines = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
        return defines + "".join(map(read_source, ("common.c", *self.sources)))

    def c_compile_args(self) -> list[str]:
        threads = "-fopenmp-simd" if sys.platform == "darwin" else "-fopenmp"  # Apple has no OpenMP
        return ["-O3", "-fno-math-errno", "-fno-trapping-math", threads]

    def c_code_cache_version(self) -> tuple[int]:
        files = map(read_source, ("kernel.py", "common.c", *self.sources))
        return (zlib.crc32(repr([*files, self.macros, self.inputs, self.outputs]).encode()),)

    def c_code(self, node: Any, name: str, inputs: list[str], outputs: list[str], sub: Any) -> str:
        sizes: dict[str, str] = {}
        checks, contiguous, arguments = [], [], []
        for n, ((label, shape), array) in enumerate(zip(self.inputs.items(), inputs, strict=True)):
            for axis, size in enumerate(shape.split()):
                actual = (
                    f"PyArray_SIZE({array})" if size == "size" else f"PyArray_DIM({array}, {axis})"
                )
                if size.isidentifier() and size not in sizes:
                    sizes[size] = actual
                else:
                    checks.append(f"{size} == {actual}")
            contiguous.append(f"ok = ok && (in[{n}] = PyArray_GETCONTIGUOUS({array}));")
            pointer = f"({'int' if label in self.integers else 'real'} *)PyArray_DATA(in[{n}])"
            arguments.append(pointer if shape else f"*{pointer}")
        checks += self.c_checks()

        results = [
            f"Py_XINCREF(in[{n}]); Py_XSETREF({outputs[n]}, in[{n}]);" for n in self.destroy_map
        ]
        for shape, array in zip(self.outputs.values(), outputs, strict=False):
            rank = len(shape.split())
            results.append(f"""{{
                npy_intp shape[] = {{{", ".join([*shape.split(), "0"])}}};
                if (ok && !({array} && PyArray_ISCARRAY({array})
                            && PyArray_CompareLists(PyArray_DIMS({array}), shape, {rank})))
                    Py_XSETREF({array}, (PyArrayObject *)PyArray_EMPTY(
                        {rank}, shape, PyArray_TYPE({inputs[0]}), 0));
                ok = ok && {array};
            }}""")
            arguments.append(f"(real *)PyArray_DATA({array})")

        return f"""{{
            long {", ".join(f"{size} = {actual}" for size, actual in sizes.items())};
            PyArrayObject *in[{len(inputs)}] = {{NULL}};
            bool ok = {" && ".join(checks) or "true"};
            if (!ok) PyErr_SetString(PyExc_ValueError, "{self.function}: the shapes do not fit");
            {" ".join(contiguous)}
            {" ".join(results)}
            int status = ok ? {self.function}({", ".join([*sizes, *arguments])}) : DONE;
            for (int n = 0; n < {len(inputs)}; n++) Py_XDECREF(in[n]);
            if (status == ID_OUT_OF_RANGE) PyErr_SetString(PyExc_IndexError, "id out of range");
            if (status == OUT_OF_MEMORY) PyErr_NoMemory();
            if (!ok || status != DONE) {sub["fail"]}
        }}"""

    def c_checks(self) -> list[str]:
        """Further conditions on the sizes, in C."""
        return []


def is_disconnected(gradient: Tensor) -> bool:
    return isinstance(gradient.type, theano.gradient.DisconnectedType)


def no_gradient() -> Tensor:
    return theano.gradient.disconnected_type()
