"""Compiles all the C modules that a Theano function needs together, on every core.

Theano compiles one module for each kind of op, one after another, and the compiler spends most of
that time reading the same headers again. Here, the first module that is missing from Theano's cache
makes us collect all the function's missing modules. They are joined into one source file for each
core, and the resulting libraries are entered in the cache as if Theano had built them.
"""

import logging
import os
import re
import shutil
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from rnnlab.system.workers import usable_cores

MODULES_PER_FILE = 4  # With fewer C++ modules to build, one more compiler process does not pay.
MAX_PROCESSES = 8  # Each C++ compiler process takes a few hundred megabytes.

# A Theano op may put these lines around C code that other ops have too, to compile it only once.
BEGIN_SHARED, END_SHARED = "// Shared code begins.\n", "// Shared code ends.\n"

# Theano's linker for the function being built, until that function's C++ modules are compiled.
pending_linker: ContextVar[Any] = ContextVar("pending_linker", default=None)


class Module(NamedTuple):
    """The C++ extension module that Theano generates for one op."""

    key: object  # the module's key in Theano's compile cache
    name: str
    source: str
    options: dict[str, list[str]]  # the compiler's flags, libraries and search paths

    @property
    def shared_code(self) -> str:
        return self.source.partition(BEGIN_SHARED)[2].partition(END_SHARED)[0]


def install(theano: ModuleType) -> None:
    """Make Theano compile a function's C++ modules together, once one is not in its cache."""
    make_all = theano.gof.vm.VM_Linker.make_all
    module_from_key = theano.gof.cmodule.ModuleCache.module_from_key

    def link_function(linker: Any, *args: object, **options: object) -> object:
        token = pending_linker.set(linker)
        try:
            return make_all(linker, *args, **options)
        finally:
            pending_linker.reset(token)

    def load_module(cache: Any, key: object, *args: object, **options: object) -> object:
        if key not in cache.entry_from_key and (linker := pending_linker.get()):
            pending_linker.set(None)
            # Theano's lock makes overlapping runs wait for each other's modules and reuse them.
            with theano.gof.compilelock.lock_ctx():
                cache.refresh(cleanup=False)
                compile_modules(theano, cache, missing_modules(theano, cache, linker))
        return module_from_key(cache, key, *args, **options)

    theano.gof.vm.VM_Linker.make_all = link_function
    theano.gof.cmodule.ModuleCache.module_from_key = load_module
    logging.getLogger("theano.gof.compilelock").addFilter(
        lambda record: not record.getMessage().startswith("Refreshing lock")
    )


def missing_modules(theano: ModuleType, cache: Any, linker: Any) -> list[Module]:
    """Return the C++ modules that a Theano function needs and that the compile cache lacks."""
    modules, seen_keys = {}, set()
    for node in linker.fgraph.toposort():
        if not (linker.c_thunks or getattr(node.op, "always_compiled", False)):
            continue
        # Skip an op that has no C code. Theano reports any other error when it reaches the op.
        with suppress(Exception):
            node.op.prepare_node(node, None, None, "c")
            graph = theano.gof.FunctionGraph(node.inputs, node.outputs)
            op_linker = theano.gof.CLinker().accept(graph, no_recycling=[])
            key = op_linker.cmodule_key()
            if key is None or key in cache.entry_from_key or key in seen_keys:
                continue
            seen_keys.add(key)
            source = op_linker.get_src_code()
            checksum = theano.gof.cmodule.get_module_hash(source, key)
            if checksum not in cache.module_hash_to_key_data:
                options = {
                    "preargs": op_linker.compile_args(),
                    "include_dirs": op_linker.header_dirs(),
                    "lib_dirs": op_linker.lib_dirs(),
                    "libs": op_linker.libraries(),
                }
                name = op_linker.get_dynamic_module().code_hash
                modules[checksum] = Module(key, name, source, options)
    return list(modules.values())


def compile_modules(theano: ModuleType, cache: Any, modules: list[Module]) -> None:
    """Compile C++ modules in parallel, and add them to Theano's cache.

    If a joined file does not compile, its modules stay missing. Theano then compiles them one by
    one, and reports the error if there still is one.
    """
    cmodule, processes = theano.gof.cmodule, min(usable_cores(), MAX_PROCESSES)

    def build(batch: list[Module], scratch: str) -> Path:
        folder, options = tempfile.mkdtemp(dir=scratch), batch[0].options
        source = joined_source(batch)
        cmodule.GCC_compiler.compile_str("batch", source, folder, py_module=False, **options)
        return Path(folder, f"batch.{cmodule.get_lib_extension()}")

    def load(library: Path, module: Module, folder: str) -> ModuleType:
        target = Path(folder, module.name + library.suffix)
        try:
            os.link(library, target)
        except OSError:  # The file system has no hard links.
            shutil.copy(library, target)
        Path(folder, "__init__.py").touch()
        Path(folder, "mod.cpp").write_text(module.source, encoding="utf-8")
        return cmodule.dlimport(str(target))

    batches = split_into_batches(modules, processes)
    with tempfile.TemporaryDirectory(dir=cache.dirname, ignore_cleanup_errors=True) as scratch:
        pool = ThreadPoolExecutor(processes)
        try:
            builds = [pool.submit(build, batch, scratch) for batch in batches]
            while wait(builds, timeout=1).not_done:
                with theano.gof.compilelock.lock_ctx():
                    pass  # Renew the compile lock, or other runs would think it abandoned.
        finally:
            pool.shutdown(cancel_futures=True)
        for batch, built in zip(batches, builds, strict=True):
            for module in [] if built.exception() else batch:
                prebuilt = SimpleNamespace(
                    get_src_code=partial(str, module.source),
                    compile_cmodule=partial(load, built.result(), module),
                )
                cache.module_from_key(module.key, prebuilt)


def split_into_batches(modules: list[Module], processes: int) -> list[list[Module]]:
    """Return groups of C++ modules to compile as one file each, spread over the processes."""
    groups = defaultdict(list)
    for module in modules:
        # Namespaces do not separate names with C linkage, so a module that has any stays alone.
        own_group = module.name if 'extern "C"' in module.source else None
        groups[own_group, repr(module.options), module.shared_code].append(module)
    batches = []
    for group in groups.values():
        group.sort(key=lambda module: len(module.source))
        count = max(1, min(processes, len(group) // MODULES_PER_FILE))
        batches += [group[first::count] for first in range(count)]
    return sorted(batches, key=lambda batch: -sum(len(module.source) for module in batch))


def joined_source(batch: list[Module]) -> str:
    """Return one C++ source file for all these modules, with their common code included once."""
    shared = batch[0].shared_code
    headers = "#include <Python.h>\n#include <numpy/arrayobject.h>\n"
    modules = [in_namespace(module.name, module.source.replace(shared, "")) for module in batch]
    return "\n".join([headers, shared, *modules])


def in_namespace(name: str, source: str) -> str:
    """Return a C++ module's source, with its names and macros hidden from the modules after it."""
    opening = f"namespace {name} {{"
    include = r"(?m)^[ \t]*#[ \t]*include.*$"  # Headers must stay outside the namespace.
    body = re.sub(include, rf"}}\n\g<0>\n{opening}", source)
    macros = sorted(set(re.findall(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)", source)))
    save = [f'#pragma push_macro("{macro}")' for macro in macros]
    restore = [f'#pragma pop_macro("{macro}")' for macro in macros]
    return "\n".join([*save, opening, body, "}", *restore])
