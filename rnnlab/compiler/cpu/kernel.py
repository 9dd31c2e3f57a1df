"""Wraps a kernel's C function as a Theano op."""

import zlib
from collections.abc import Callable
from pathlib import Path

from rnnlab.backend import Node, theano
from rnnlab.compiler.calls import Call, Kernel
from rnnlab.compiler.cpu.emitter import source_of
from rnnlab.system.batch_compile import BEGIN_SHARED
from rnnlab.system.openmp import OpenMP, find_openmp


def openmp() -> OpenMP | None:
    return find_openmp(theano.config.cxx, theano.config.compiledir)


class CpuKernel(Kernel):
    """A Theano op that calls the C function `function(sizes..., inputs..., outputs...)`.

    The sizes are read from the inputs' shapes, and passed in order of first appearance. A size that
    appears in several shapes is checked to be the same in all of them.
    """

    # Tells `batch_compile` that this op is compiled to C even in Theano's Python mode.
    always_compiled = True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.source, self.sibling = self.source_of(call), type(self)
        self.key = repr(
            [call.function, call.inputs, call.outputs, zlib.crc32(self.source.encode())]
        )

    def source_of(self, call: Call) -> str:
        return source_of(call)

    def make_thunk(
        self, node: Node, storage: object, computed: object, no_recycling: object, impl: str = "c"
    ) -> Callable[[], None]:
        """Compile the kernel even when Theano is in Python mode, since it has no Python version."""
        return super().make_thunk(node, storage, computed, no_recycling, "c")

    def c_support_code_apply(self, node: Node, name: str) -> str:
        return f"{BEGIN_SHARED}typedef npy_{node.inputs[0].dtype} real;\n{self.source}"

    def c_compile_args(self) -> list[str]:
        threads = found.options if (found := openmp()) else ["-fopenmp-simd"]
        return ["-O3", "-fno-math-errno", "-fno-trapping-math", *threads]

    def c_code_cache_version(self) -> tuple[int]:
        return (zlib.crc32(Path(__file__).read_bytes()),)

    def c_code(
        self, node: Node, name: str, inputs: list[str], outputs: list[str], sub: dict[str, str]
    ) -> str:
        """Return C that checks the input shapes, allocates the outputs and calls the kernel."""
        call, sizes = self.call, dict[str, str]()
        checks, steps, arguments = [], [], []
        for n, ((label, shape), array) in enumerate(zip(call.inputs.items(), inputs, strict=True)):
            for axis, size in enumerate(shape.lstrip("*").split()):
                actual = (
                    f"PyArray_SIZE({array})" if "*" in shape[0] else f"PyArray_DIM({array}, {axis})"
                )
                if size.isidentifier() and size not in sizes:
                    sizes[size] = actual
                else:
                    checks.append(f"{size} == {actual}")
            steps.append(f"ok = ok && (in[{n}] = PyArray_GETCONTIGUOUS({array}));")
            pointer = f"({'int' if label in call.integers else 'real'} *)PyArray_DATA(in[{n}])"
            arguments.append(pointer if shape else f"*{pointer}")

        for n in range(call.in_place):
            steps.append(f"Py_XINCREF(in[{n}]); Py_XSETREF({outputs[n]}, in[{n}]);")
        given = dict(zip(call.inputs, inputs, strict=True))
        for n, shape in enumerate(call.outputs.values()):
            array, rank = outputs[n], node.outputs[n].ndim
            like = [f"PyArray_DIM({given.get(shape)}, {axis})" for axis in range(rank)]
            dimensions = like if shape in given else shape.split()
            steps.append(f"""{{
                npy_intp shape[] = {{{", ".join([*dimensions, "0"])}}};
                if (ok && !({array} && PyArray_ISCARRAY({array})
                            && PyArray_CompareLists(PyArray_DIMS({array}), shape, {rank})))
                    Py_XSETREF({array}, (PyArrayObject *)PyArray_EMPTY(
                        {rank}, shape, PyArray_TYPE({inputs[0]}), 0));
                ok = ok && {array};
            }}""")
            arguments.append(f"(real *)PyArray_DATA({array})")

        return f"""{{
            i64 {", ".join(f"{size} = {actual}" for size, actual in sizes.items())};
            PyArrayObject *in[{len(inputs)}] = {{NULL}};
            bool ok = {" && ".join(checks) or "true"};
            if (!ok) PyErr_SetString(PyExc_ValueError, "{call.function}: the shapes do not fit");
            {" ".join(steps)}
            int status = ok ? {call.function}({", ".join([*sizes, *arguments])}) : DONE;
            for (int n = 0; n < {len(inputs)}; n++) Py_XDECREF(in[n]);
            if (status == ID_OUT_OF_RANGE) PyErr_SetString(PyExc_IndexError, "id out of range");
            if (status == OUT_OF_MEMORY) PyErr_NoMemory();
            if (!ok || status != DONE) {sub["fail"]}
        }}"""
