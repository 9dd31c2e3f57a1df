"""What Theano 1.0.5 expects of Python and NumPy, and today's no longer have."""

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
SLOW_AND_UNUSED = ("scipy.stats", "scipy.signal")  # half the time that Theano's import takes
OLD_C = {
    r"PyArray_DESCR\((\w+)\)->elsize": r"PyArray_ITEMSIZE(\1)",
    r"(axis [=!]?= |, )NPY_MAXDIMS": r"\1NPY_RAVEL_AXIS",  # which meant all the axes
}
OLD_INTEGERS = {
    "PyInt_AsLong": "PyLong_AsLong",
    "PyInt_AS_LONG": "PyLong_AsLong",
    "PyInt_FromLong": "PyLong_FromLong",
    "PyInt_Check": "PyLong_Check",
}


class Casts:
    def __getitem__(self, dtype: str) -> Any:
        return lambda value: np.asarray(value).astype(dtype)


def restore_numpy() -> None:
    names: dict[str, object] = {"bool": bool, "complex": complex}
    if IS_NUMPY_2:
        names |= {"cast": Casts(), "product": np.prod, "MAXDIMS": -(2**31)}  # NPY_RAVEL_AXIS
        names["sctype2char"] = lambda kind: np.dtype(kind).char
        names["ComplexWarning"] = np.exceptions.ComplexWarning
    vars(np).update(names | vars(np))


def macros() -> list[str]:
    """For the compiler, where NumPy's header no longer has them."""
    header = Path(np.get_include(), "numpy/npy_3kcompat.h").read_text("utf-8")
    names = {"NPY_PY3K": "1"} | OLD_INTEGERS
    return [f"-D{old}={new}" for old, new in names.items() if old not in header]


def build_variable(name: str) -> object:
    """An extension need not link libpython, which many a Python lacks. So Theano is given libm."""
    return "libm.so" if name == "LDLIBRARY" else sysconfig.get_config_var(name)


STAND_INS: dict[str, dict[str, object]] = {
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
def stand_ins() -> Iterator[None]:
    """Only Theano's import sees these modules, so the user's program still finds any real ones."""
    contents = {name: dict[str, object]() for name in SLOW_AND_UNUSED if name not in sys.modules}
    contents |= STAND_INS
    made = {name: ModuleType(name) for name in contents}
    for name, module in made.items():
        vars(module).update(contents[name], __path__=[])
        parent, _, child = name.rpartition(".")
        if parent in made:
            setattr(made[parent], child, module)
    vars(np).setdefault("distutils", made["numpy.distutils"])
    real = {name: sys.modules[name] for name in made if name in sys.modules}
    sys.modules.update(made)
    try:
        yield
    finally:
        for name in made:
            del sys.modules[name]
        sys.modules.update(real)
    # scan's Cython loop no longer compiles, so it runs its Python loop.
    sys.modules["theano.scan_module.scan_perform_ext"] = None  # type: ignore[assignment]


def mend(theano: ModuleType) -> None:
    """Once it is imported."""
    keep_ops_cached(theano.gof.cc.CLinker)
    theano.gof.op.COp.c_code_cache_version = version_from_source
    theano.gof.cmodule.KeyData.save_pkl = save_cache_keys
    update_c(theano.gof.cmodule.GCC_compiler)
    keep_shapes_acyclic(theano)
    # Merging two scans into one can give wrong gradients. Without its tags, that rewrite is
    # in no mode, whoever builds it.
    theano.scan_module.scan_opt.scan_eqopt2.remove_tags("scanOp_merge", "fast_run", "scan")
    theano.gof.cmodule.decode = lambda said: said.decode(errors="replace")  # by the compiler
    theano.gradient.ZeroGrad.grad = lambda op, inputs, d: [part.zeros_like() for part in d]
    if IS_NUMPY_2:
        keep_constants_exact(theano.scalar.basic.NumpyAutocaster, theano.config)
        increment = theano.tensor.subtensor.AdvancedIncSubtensor1  # its C needs PyArray_MapIter
        del increment.c_code, increment.c_support_code


def update_c(compiler: Any) -> None:
    original = compiler.compile_str

    def compile_str(module_name: str, src_code: str, *args: object, **options: object) -> object:
        if not re.search(r"std::(?!vector|pair|sort)", src_code):  # This header is slow to read.
            src_code = src_code.replace("#include <iostream>", "")
        for old, new in OLD_C.items() if IS_NUMPY_2 else ():
            src_code = re.sub(old, new, src_code)
        return original(module_name, src_code, *args, **options)

    compiler.compile_str = staticmethod(compile_str)


def keep_constants_exact(caster: Any, config: Any) -> None:
    """A Python number gets the narrowest type that holds it. By NumPy 2's rules, Theano's own
    test would find that float32 holds 0.1, and would overflow on 128."""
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
    """Theano takes an op's empty `__props__` for "unversioned", and compiles it at every start."""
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
    """The cache version of an op whose C is in a file, such as DimShuffle.

    Theano takes Python's `hash` of the source, which differs in every process. So each start
    would compile the op again, and leave one more copy in the cache.
    """
    checksum = zlib.crc32("".join(op.func_codes).encode())
    if not hasattr(op, "params_type"):
        return (checksum,)
    return checksum, op.params_type.c_code_cache_version()


def save_cache_keys(keys: Any) -> None:
    """Theano rewrites a module's key.pkl in place. Another process that reads it at that moment
    finds it empty, and deletes the module from under those that use it."""
    with atomic_write(Path(keys.key_pkl)) as file:
        pickle.dump(keys, file, pickle.HIGHEST_PROTOCOL)


def keep_shapes_acyclic(theano: ModuleType) -> None:
    """Theano may replace `x.shape` by an expression that itself reads `x.shape`. The graph then
    has a cycle, and compiling goes on until the memory is full."""
    opt, Shape = theano.tensor.opt, theano.tensor.Shape
    original = opt.ShapeFeature.make_vector_shape

    def make_vector_shape(self: object, x: Any) -> Any:
        inferred = original(self, x)
        nodes = (variable.owner for variable in theano.gof.graph.ancestors([inferred]))
        if any(node and isinstance(node.op, Shape) and node.inputs[0] is x for node in nodes):
            return opt.make_vector(*(opt.Shape_i(axis)(x) for axis in range(x.ndim)))
        return inferred

    opt.ShapeFeature.make_vector_shape = make_vector_shape
