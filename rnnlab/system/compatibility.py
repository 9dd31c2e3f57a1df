"""Patches that let Theano 1.0.5 run on current Python and NumPy, and fixes for its bugs."""

import pickle
import re
import shutil
import sys
import sysconfig
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from rnnlab.system.atomic import atomic_write

IS_NUMPY_2 = int(np.__version__.partition(".")[0]) >= 2
# Theano imports these but we never use them, and they take half of its import time.
SLOW_AND_UNUSED = ("scipy.stats", "scipy.signal")
OLD_C = {
    r"PyArray_DESCR\((\w+)\)->elsize": r"PyArray_ITEMSIZE(\1)",
    r"(axis [=!]?= |, )NPY_MAXDIMS": r"\1NPY_RAVEL_AXIS",  # NumPy 1 used MAXDIMS for "all axes".
}
OLD_INTEGERS = {
    "PyInt_AsLong": "PyLong_AsLong",
    "PyInt_AS_LONG": "PyLong_AsLong",
    "PyInt_FromLong": "PyLong_FromLong",
    "PyInt_Check": "PyLong_Check",
}


class Casts:
    """Replaces `np.cast`, which NumPy 2 removed: `np.cast[dtype](value)` converts a value."""

    def __getitem__(self, dtype: str) -> Any:
        return lambda value: np.asarray(value).astype(dtype)


def restore_numpy() -> None:
    """Add back the names that Theano uses and that newer NumPy versions have removed."""
    names: dict[str, object] = {"bool": bool, "complex": complex}
    if IS_NUMPY_2:
        # Theano passes MAXDIMS to mean "all axes", which is now NPY_RAVEL_AXIS, or -2**31.
        names |= {"cast": Casts(), "product": np.prod, "MAXDIMS": -(2**31)}
        names["sctype2char"] = lambda kind: np.dtype(kind).char
        names["ComplexWarning"] = np.exceptions.ComplexWarning
    vars(np).update(names | vars(np))


def macros() -> list[str]:
    """Return compiler flags that define the Python 2 macros which NumPy's header has dropped."""
    header = Path(np.get_include(), "numpy/npy_3kcompat.h").read_text("utf-8")
    names = {"NPY_PY3K": "1"} | OLD_INTEGERS
    return [f"-D{old}={new}" for old, new in names.items() if old not in header]


def build_variable(name: str) -> object:
    """Return one of Python's build settings, but tell Theano to link to libm and not libpython.

    Extension modules do not need libpython, and many Python installations do not have it.
    """
    return "libm.so" if name == "LDLIBRARY" else sysconfig.get_config_var(name)


STUB_MODULES: dict[str, dict[str, object]] = {
    "imp": {},
    "pkg_resources": {"DistributionNotFound": ImportError},
    "distutils": {},
    "distutils.spawn": {"find_executable": shutil.which},
    "distutils.sysconfig": {
        "get_config_var": build_variable,
        "get_python_version": sysconfig.get_python_version,
        "get_python_inc": lambda **_: sysconfig.get_path("include"),
        "get_python_lib": lambda **_: sysconfig.get_path("stdlib"),
    },
    "numpy.distutils": {},
    "numpy.distutils.misc_util": {"get_numpy_include_dirs": lambda: [np.get_include()]},
    "numpy.linalg.linalg": {"LinAlgError": np.linalg.LinAlgError},
}


@contextmanager
def stub_modules() -> Iterator[None]:
    """Provide stubs for modules that Theano imports but that are missing or slow to import.

    The stubs are removed afterwards, so the user's program still finds any real modules.
    """
    contents = {name: dict[str, object]() for name in SLOW_AND_UNUSED if name not in sys.modules}
    contents |= STUB_MODULES
    stubs = {name: ModuleType(name) for name in contents}
    for name, module in stubs.items():
        vars(module).update(contents[name], __path__=[])
        parent, _, child = name.rpartition(".")
        if parent in stubs:
            setattr(stubs[parent], child, module)
    vars(np).setdefault("distutils", stubs["numpy.distutils"])
    real = {name: sys.modules[name] for name in stubs if name in sys.modules}
    sys.modules.update(stubs)
    try:
        yield
    finally:
        for name in stubs:
            del sys.modules[name]
        sys.modules.update(real)
    # The Cython version of `scan` no longer compiles. Blocking it makes Theano use the Python one.
    sys.modules["theano.scan_module.scan_perform_ext"] = None  # type: ignore[assignment]


def patch_theano(theano: ModuleType) -> None:
    """Apply our fixes to Theano. Call this once, right after importing it."""
    keep_ops_cached(theano.gof.cc.CLinker)
    theano.gof.op.COp.c_code_cache_version = version_from_source
    theano.gof.cmodule.KeyData.save_pkl = save_cache_keys
    update_c(theano.gof.cmodule.GCC_compiler)
    keep_shapes_acyclic(theano)
    # Theano's rewrite that merges two scans can give wrong gradients. Removing its tags turns it
    # off in every compilation mode.
    theano.scan_module.scan_opt.scan_eqopt2.remove_tags("scanOp_merge", "fast_run", "scan")
    theano.gof.cmodule.decode = lambda compiler_output: compiler_output.decode(errors="replace")
    theano.gradient.ZeroGrad.grad = lambda op, inputs, d: [part.zeros_like() for part in d]
    if IS_NUMPY_2:
        keep_constants_exact(theano.scalar.basic.NumpyAutocaster, theano.config)
        # This op's C code uses PyArray_MapIter, which NumPy 2 removed, so it must run in Python.
        increment = theano.tensor.subtensor.AdvancedIncSubtensor1
        del increment.c_code, increment.c_support_code


def update_c(compiler: Any) -> None:
    """Edit Theano's generated C before it is compiled, for NumPy 2 and for a shorter compile."""
    original = compiler.compile_str

    def compile_str(module_name: str, src_code: str, *args: object, **options: object) -> object:
        if not re.search(r"std::(?!vector|pair|sort)", src_code):  # <iostream> is slow to compile.
            src_code = src_code.replace("#include <iostream>", "")
        for old, new in OLD_C.items() if IS_NUMPY_2 else ():
            src_code = re.sub(old, new, src_code)
        return original(module_name, src_code, *args, **options)

    compiler.compile_str = staticmethod(compile_str)


def keep_constants_exact(caster: Any, config: Any) -> None:
    """Make Theano give each Python number the narrowest dtype that holds it exactly.

    Under NumPy 2's comparison rules, Theano's own test would conclude that float32 holds 0.1
    exactly, and would overflow on 128.
    """
    original = caster.__call__

    def narrowest(self: Any, x: float) -> np.ndarray:
        is_rounded = isinstance(x, float) and config.floatX != "float64"
        if is_rounded or hasattr(x, "dtype") or config.cast_policy != "custom":
            return original(self, x)
        exact = np.asarray(x, self.dtypes[-1])
        with np.errstate(all="ignore"):
            tried = [exact.astype(dtype) for dtype in self.dtypes if dtype != "float16"]
        return next((value for value in tried if value == exact), exact)

    caster.__call__ = narrowest


def keep_ops_cached(linker: Any) -> None:
    """Let Theano cache the C code of ops with no parameters, which it recompiles at every start."""
    original = linker.cmodule_key_

    def cmodule_key_(self: object, fgraph: Any, *args: object, **kwargs: object) -> object:
        key = original(self, fgraph, *args, **kwargs)
        if key is None or key[0]:
            return key
        versions = []
        for node in fgraph.toposort():
            versions.append(node.op.c_code_cache_version_apply(node))
            versions += [v.type.c_code_cache_version() for v in node.inputs + node.outputs]
        return (tuple(versions), key[1]) if all(versions) else key

    linker.cmodule_key_ = cmodule_key_


def version_from_source(op: Any) -> tuple[object, ...]:
    """Return a stable cache version for an op whose C code is in a file, such as DimShuffle.

    Theano uses Python's `hash` of the source, which differs in every process. So each start would
    compile the op again and leave one more copy in the cache.
    """
    checksum = zlib.crc32("".join(op.func_codes).encode())
    if not hasattr(op, "params_type"):
        return (checksum,)
    return checksum, op.params_type.c_code_cache_version()


def save_cache_keys(keys: Any) -> None:
    """Write the key file of an entry in Theano's compile cache atomically.

    Theano overwrites the file in place. Another process that reads it at that moment finds it
    empty, and deletes the module while it is still in use.
    """
    with atomic_write(Path(keys.key_pkl)) as file:
        pickle.dump(keys, file, pickle.HIGHEST_PROTOCOL)


def keep_shapes_acyclic(theano: ModuleType) -> None:
    """Stop Theano from replacing `x.shape` with an expression that itself reads `x.shape`.

    That would put a cycle in the graph, and compilation would run until memory was exhausted.
    """
    opt, Shape = theano.tensor.opt, theano.tensor.Shape
    original = opt.ShapeFeature.make_vector_shape

    def make_vector_shape(self: object, x: Any) -> Any:
        inferred = original(self, x)
        nodes = (variable.owner for variable in theano.gof.graph.ancestors([inferred]))
        if any(node and isinstance(node.op, Shape) and node.inputs[0] is x for node in nodes):
            return opt.make_vector(*(opt.Shape_i(axis)(x) for axis in range(x.ndim)))
        return inferred

    opt.ShapeFeature.make_vector_shape = make_vector_shape
