"""--no-kernels is the reference for all else. So it is tested here in the mode that users get."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from blocks_theano import BlocksTheano
from rnnlab.backend import T, theano
from rnnlab.compiler.plain_backend import Backend
from rnnlab.training.gradient_check import gradient_errors


def two_convolutions(layer, x):
    """Theano would merge these scans, and get their gradients wrong."""
    values, gates = (layer.window(layer.linear(name, x, 3), 3) for name in ("values", "gates"))
    return sum(values) * T.nnet.sigmoid(sum(gates))


def two_delays(layer, x):
    """Theano's shape inference would put a cycle into this graph."""
    return layer.window(T.tanh(x), 2)[1] * layer.window(x, 3)[2]


@pytest.mark.parametrize("stack", [two_convolutions, two_delays])
def test_gradients_against_finite_differences(stack, monkeypatch):
    monkeypatch.setattr(theano.compile.mode, "instantiated_default_mode", theano.compile.FAST_RUN)
    kind = type("Own", (BlocksTheano,), {"blocks": lambda _, x, layers: stack(layers[0], x)})
    model = kind(6, 3, seed=0, backend=Backend())
    model.E.set_value(np.random.default_rng(0).uniform(-1, 1, (3, 6)).astype(model.dtype))
    for name, errors in gradient_errors(model, [1, 2, 3, 4, 5, 0], [2, 3, 4, 5, 0, 1], 1e-5):
        assert errors.max() < 1e-3, name
    assert theano.compile.get_default_mode() is theano.compile.FAST_RUN


def test_a_second_start_compiles_no_transpose():
    if not theano.config.cxx:
        pytest.skip("there is no compiler")
    program = (
        "from rnnlab.backend import T, theano\n"
        "x = T.matrix(); theano.function([x], x.T, mode='FAST_RUN')\n"
        "print(theano.gof.cc.get_module_cache().stats[2])"  # the modules that it has compiled
    )
    root = str(Path(__file__).parents[1])

    def compiled(hash_seed):
        env = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": root}
        return int(subprocess.check_output([sys.executable, "-c", program], env=env))

    compiled("1")
    assert compiled("random") == 0


def test_a_reader_of_the_cache_never_sees_half_a_key_file(tmp_path):
    path, seen = tmp_path / "key.pkl", []

    class Reading:
        """Reads the file at the moment at which it is being pickled."""

        def __reduce__(self):
            seen.append(path.read_bytes())
            return int, ()

    path.write_bytes(b"the old keys")
    theano.gof.cmodule.KeyData({Reading()}, "hash", str(path), "module.so").save_pkl()
    assert seen == [b"the old keys"] != [path.read_bytes()]
