"""The kernels as other users compile them. Each case runs some tests in a Python of its own."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import utils
from rnnlab.compiler.calls import Kernel
from tests.runs import as_users_run

ROOT = Path(__file__).parents[2]
GOLDENS = "tests/graph/test_golden.py", "-k"
KERNEL_TESTS = "generated", "kernels", "attention_kernels"
IN_FLOAT32 = *(f"tests/compiler/test_{name}.py" for name in KERNEL_TESTS), "-k"

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these widths are x86's")


def run_tests(flags, *selection, **variables):
    variables |= {"THEANO_FLAGS": flags, "OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *selection]
    child = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stdout[-3000:] + child.stderr[-3000:]


def test_the_goldens_hold_as_users_run_with_rewrites_kernels_and_two_threads():
    run_tests(as_users_run(), *GOLDENS, "float32 and not truncated")


def test_fast_math_leaves_the_exponential_right():
    run_tests(
        "gcc.cxxflags=-ffast-math",
        "tests/compiler/test_kernels.py",
        "-k",
        "float32 and the_output_layer",
    )


@pytest.mark.builds
def test_fast_math_leaves_the_lstm_right_too():
    run_tests("gcc.cxxflags=-ffast-math", *IN_FLOAT32, "float32 and (lstm or embedding)")


@pytest.mark.builds
def test_the_goldens_hold_so_when_truncated_and_in_float64_too():
    run_tests(as_users_run(), *GOLDENS, "kernels")


@pytest.mark.builds
def test_the_unoptimized_kernels_hold_when_optimized():
    run_tests("gcc.cxxflags=", "tests/compiler", "-m", "unoptimized")


@x86
@pytest.mark.builds
@pytest.mark.parametrize("processor", ["haswell", "x86-64"], ids=["AVX2", "SSE2"])
def test_other_vector_widths(processor):
    run_tests(f"gcc.cxxflags=-march={processor}", *IN_FLOAT32, "float32 or threads")


@pytest.mark.builds
def test_no_kernel_touches_memory_that_is_not_its_own():
    where = ["g++", "-print-file-name=libasan.so"]
    library = subprocess.run(where, capture_output=True, text=True).stdout.strip()
    sanitizer = {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"}
    selection = "float32 or threads or random_steps or one_unit"
    run_tests("gcc.cxxflags=-fsanitize=address", *IN_FLOAT32, selection, **sanitizer)


@pytest.mark.parametrize("compiler", ["g++", "aarch64-linux-gnu-g++"])
def test_the_c_builds_for_a_plain_processor_with_no_openmp(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    model = utils.LSTM_Theano(5, 33)
    ops = (node.op for node in model.compile_step().maker.fgraph.apply_nodes)
    sources = {op.call.function: op.source for op in ops if isinstance(op, Kernel)}
    assert len(sources) == 8
    for source in sources.values():
        command = [compiler, "-x", "c++", "-", "-fsyntax-only"]
        subprocess.run(command, input=f"typedef float real;\n{source}".encode(), check=True)
