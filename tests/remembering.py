"""Caches work that hundreds of tests would repeat, as they save the same few models.

A model's fingerprint depends only on its code and sizes, so saving computes it once in a process.
Loading is never cached: it computes the fingerprint from the network that it has just built, so a
save and a load in one process still compare two independent results.
"""

import inspect
import pickle
from copy import deepcopy


def methods_of(network):
    """Editing, replacing or monkeypatching any of these makes it a different model."""
    parts = network, network.cell, vars(network).get("output"), vars(network).get("stack")
    classes = [base for kind in (network.model_class, *map(type, parts)) for base in kind.__mro__]
    return *classes, *(f for base in classes for f in vars(base).values() if inspect.isfunction(f))


def remembered(function):
    results = {}

    def recall(network, *arguments):
        sizes = repr([network.keywords(), network.parameters.shapes, network.dtype])
        key = methods_of(network), network.optimizer, sizes, pickle.dumps(arguments)
        if key not in results:
            results[key] = function(network, *arguments)
        return deepcopy(results[key])

    return recall


def install(patch):
    from rnnlab.backend import T, on_gpu
    from rnnlab.checkpoint import fingerprint
    from rnnlab.training import provenance

    patch.setattr(fingerprint, "measure", remembered(fingerprint.measure))
    patch.setattr(provenance, "code_digest", remembered(provenance.code_digest))

    if on_gpu():  # whose transpose is a subclass, with other C
        return
    # For each transpose, Theano would build the same type again, and read the same file of C.
    first = T.DimShuffle([], [])
    read = {"func_codes": first.func_codes, "code_sections": first.code_sections}
    patch.setattr(T.DimShuffle, "params_type", first.params_type)
    patch.setattr(T.DimShuffle, "load_c_code", lambda op, files: vars(op).update(read))
