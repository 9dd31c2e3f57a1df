"""Hundreds of tests save and load the same few models, and a third of that is the fingerprint.

It depends on a model's code and sizes alone, so each is worked out once in a process. A class
from an edited file, or from any file that is run again, is another class.
"""

import pickle
from copy import copy


def remembered(function):
    results = {}

    def recall(network, *arguments, **options):
        code = type(network), type(network.cell).step, network.optimizer
        sizes = repr([network.keywords(), network.parameters.shapes, network.dtype])
        key = code, sizes, pickle.dumps([arguments, options])
        if key not in results:
            results[key] = function(network, *arguments, **options)
        return copy(results[key])

    return recall


def install(patch):
    from rnnlab.backend import T, on_gpu
    from rnnlab.checkpoint import fingerprint
    from rnnlab.training import provenance

    patch.setattr(fingerprint, "losses", remembered(fingerprint.losses))
    patch.setitem(fingerprint.PROBES, "long_text", remembered(fingerprint.long_text))
    patch.setattr(provenance, "code_digest", remembered(provenance.code_digest))

    if on_gpu():  # whose transpose is a subclass, with other C
        return
    # For each transpose, Theano would build the same type again, and read the same file of C.
    first = T.DimShuffle([], [])
    read = {"func_codes": first.func_codes, "code_sections": first.code_sections}
    patch.setattr(T.DimShuffle, "params_type", first.params_type)
    patch.setattr(T.DimShuffle, "load_c_code", lambda op, files: vars(op).update(read))
