"""A function's C modules are compiled together, and its graph is optimized with fewer checks."""

import uuid

import numpy as np
import pytest

from rnnlab.backend import T, theano
from rnnlab.system import batch_compile

C_MODE = theano.Mode("cvm", None)


class AddNumber(theano.Op):
    """Every instance uses the same C names and macros, and none is in the cache yet."""

    __props__ = ("number", "tag", "support")

    def __init__(self, number, support=""):
        self.number, self.tag, self.support = number, uuid.uuid4().hex, support

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])

    def c_support_code(self):
        return f"""// {self.tag}
            #ifndef NUMBER
            #define NUMBER {self.number}
            #endif
            #include <stdint.h>
            static int32_t number() {{ return NUMBER; }}
            {self.support}"""

    def c_code(self, node, name, inputs, outputs, sub):
        return f"{outputs[0]} = {inputs[0]} + number();"


@pytest.fixture
def compiled_sources(monkeypatch):
    compiler, sources = theano.gof.cmodule.GCC_compiler, []
    original = compiler.compile_str

    def record(module_name, src_code, *args, **options):
        if "NUMBER" in src_code:  # Theano may also build helper modules of its own.
            sources.append(src_code)
        return original(module_name, src_code, *args, **options)

    monkeypatch.setattr(compiler, "compile_str", staticmethod(record))
    monkeypatch.setattr(batch_compile, "usable_cores", lambda: 2)
    return sources


def add_all(ops):
    x = theano.scalar.int64()
    return theano.function([x], [op(x) for op in ops], mode=C_MODE)(100)


def test_modules_share_one_compiler_call_for_each_core_and_keep_their_own_names(compiled_sources):
    ops = [AddNumber(number) for number in range(8)]
    assert add_all(ops) == list(range(100, 108))
    assert len(compiled_sources) == 2
    assert add_all(ops[::-1]) == list(range(107, 99, -1))
    assert len(compiled_sources) == 2


def test_a_module_that_cannot_be_joined_is_compiled_alone(compiled_sources):
    assert add_all([AddNumber(1), AddNumber(2, "int outer() { return ::number(); }")]) == [101, 102]


def test_a_compiler_error_is_reported_for_its_op(compiled_sources):
    with pytest.raises(Exception, match="no_such_type"):
        add_all([AddNumber(1), AddNumber(2, "no_such_type x;")])


def test_a_rewrite_that_conflicts_with_an_in_place_op_is_still_refused():
    """Simplifying (x + y) − y to x would read x after it has been overwritten."""
    x, y = T.dvectors("x", "y")
    old_x = (x + y) - y
    new_x = T.Elemwise(theano.scalar.exp, {0: 0})(x)
    mode = theano.Mode("py", "fast_run")
    inputs = [theano.In(x, mutable=True), y]
    function = theano.function(inputs, old_x * new_x, mode=mode, accept_inplace=True)
    np.testing.assert_allclose(function(np.array([2.0]), np.array([3.0])), 2 * np.exp(2))
