"""The emulator itself: it computes what CUDA would, and catches what a real GPU would punish."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.emulated,
    pytest.mark.skipif("EMULATOR_FOLDER" not in os.environ, reason="run make test-cuda"),
]

HERE = Path(__file__).parent


def emulate(code, **settings):
    """Runs the code under an emulator of its own, with the names of programs.py."""
    defaults = {"CAPABILITY": 90, "DRIVER": 13000, "RACES": 0, "REVERSE": 0, "FAULT": ""}
    env = {f"EMULATOR_{name}": str(value) for name, value in (defaults | settings).items()}
    return subprocess.run(
        [HERE / "emulate", sys.executable, "-c", f"from programs import *\n{code}"],
        env=os.environ | env | {"PYTHONPATH": str(HERE)},
        capture_output=True,
        text=True,
        timeout=300,
    )


def assert_passes(code, **settings):
    result = emulate(code, **settings)
    assert result.returncode == 0, result.stderr


def assert_fails(code, reason, **settings):
    """The run must fail although the program hides the error."""
    result = emulate(f"try: exec({code!r})\nexcept RuntimeError: pass", **settings)
    failures = [line for line in result.stderr.splitlines() if line.startswith("FAIL")]
    assert result.returncode == 1 and any(reason in line for line in failures), result.stderr
    return failures


def launching(body, dtype="float", **shape):
    return f"start(); x = run(kernel({body!r}, {dtype!r}), np.arange(8, dtype='f4'), **{shape})\n"


REVERSAL = """
__shared__ float room[4];
float *mine = x + 4 * blockIdx.x;
room[threadIdx.x] = mine[threadIdx.x];
__syncthreads();
mine[threadIdx.x] = room[3 - threadIdx.x];
"""


@pytest.mark.parametrize("reverse", [0, 1])
def test_a_kernel_with_its_barrier_is_right_and_has_no_race(reverse):
    code = launching(REVERSAL, blocks=2, threads=4) + "assert list(x) == [3, 2, 1, 0, 7, 6, 5, 4]"
    assert_passes(code, RACES=1, REVERSE=reverse)


@pytest.mark.parametrize("reverse", [0, 1])
def test_a_removed_barrier_is_caught_at_its_line(reverse):
    code = launching(REVERSAL.replace("__syncthreads();", ""), blocks=2, threads=4)
    failures = assert_fails(code, "race: a read of what another", RACES=1, REVERSE=reverse)
    place = next(line for line in failures if "race: a read" in line).rpartition(" at ")[2]
    file, line = place.split(" (")[0].rsplit(":", 1)
    assert "room[3 - threadIdx.x]" in Path(file).read_text().splitlines()[int(line) - 1]
    assert_passes(code)  # the checker is off by default


@pytest.mark.parametrize(
    ("body", "blocks", "threads", "reason"),
    [
        ("x[0] = 1;", 1, 2, "two threads write"),
        ("x[threadIdx.x] = 1;", 2, 2, "two threads write"),
        ("float y = x[0]; __syncthreads(); x[1 - blockIdx.x] = y;", 2, 1, "a write to what"),
        ("x[2 - threadIdx.x] = x[0] + 1;", 1, 3, "a write to what"),
        ("x[threadIdx.x] = 1;", 1, 9, "a write out of bounds"),
        ("extern __shared__ float room[]; x[0] = room[2];", 1, 1, "a read out of bounds"),
        ("*(double *)(x + 1) = 1;", 1, 1, "misaligned"),
        ("if (threadIdx.x) __syncthreads();\nelse __syncthreads();", 1, 2, "different barriers"),
    ],
)
def test_the_checker_catches(body, blocks, threads, reason):
    assert_fails(launching(body, blocks=blocks, threads=threads, shared=8), reason, RACES=1)


def test_the_checker_allows_neighbouring_bytes_atomics_local_arrays_and_later_launches():
    body = """
    static const int table[4] = {3, 1, 2, 0};
    int i = 2 * blockIdx.x + threadIdx.x, own[4] = {};
    own[table[i]] = i;
    x[i] = own[table[(i + 4 * x[8]) % 4]];
    atomicAdd((int *)x + 1, 1);
    """
    code = f"""
start()
function, zeros = kernel({body!r}, "char"), np.zeros(12, "i1")
address = upload(zeros)
for _ in range(2):
    launch(function, address, blocks=2, threads=2)
assert list(download(address, zeros)[:5]) == [0, 1, 2, 3, 8]
"""
    assert_passes(code, RACES=1)


def test_the_mathematical_functions_agree_with_scipy():
    code = """
from scipy import special
start()
expected = {
    "erfinv(0.3)": special.erfinv(0.3), "erfinv(-0.999999)": special.erfinv(-0.999999),
    "erfinv(1.0)": np.inf, "erfinv(2.0)": np.nan, "erfcinv(1e-30)": special.erfcinv(1e-30),
    "erfcinv(1.5)": special.erfcinv(1.5), "erfcx(40.0)": special.erfcx(40),
    "erfcx(200.0)": special.erfcx(200), "lgamma(0.1)": special.gammaln(0.1),
    "expm1(1e-20)": 1e-20, "rint(2.5)": 2, "fmod(-7.0, 2.0)": -1, "fmax(nan(\\"\\"), 1.0)": 1,
    "sizeof(exp(1.0f))": 4, "sizeof(pow(2.0f, 2.0f))": 4, "sizeof(erfinv(0.5))": 8,
}
body = "".join(f"x[{n}] = {call};" for n, call in enumerate(expected))
found = run(kernel(body, "double"), np.zeros(len(expected)))
np.testing.assert_allclose(found, list(expected.values()), rtol=1e-12)
"""
    assert_passes(code)


def test_fresh_memory_is_nan():
    assert_passes("start(); assert np.isnan(download(call('cuMemAlloc', 8), np.zeros(1)))")


EMPTY = 'extern "C" __global__ void kernel(float *x) {}'


def test_a_cubin_that_an_earlier_process_saved_runs_on_a_later_card_of_its_family():
    source = EMPTY.replace("{}", "{ *x = 7; }")
    assert_passes(f"open('cubin', 'wb').write(compile_cubin({source!r}, 86))")
    code = "start(); assert run(load(open('cubin', 'rb').read()), np.zeros(1, 'f4')) == 7"
    assert_passes(code, CAPABILITY=89)
    for capability in (80, 90):
        assert_fails(code, f"sm_86 cannot run on sm_{capability}", CAPABILITY=capability)


@pytest.mark.parametrize("capability", [75, 90, 120])
def test_a_block_must_fit_the_kernels_launch_bounds(capability):
    source = EMPTY.replace("void", "void __launch_bounds__(64)")
    code = f"start(); f = load(compile_cubin({source!r}, {capability})); launch(f, 0, threads=64)"
    assert_passes(code, CAPABILITY=capability)
    assert_fails(code + "; launch(f, 0, threads=65)", "launch bounds", CAPABILITY=capability)


def test_a_block_must_fit_the_cards_registers():
    body = "float held[100];\n#pragma unroll\nfor (int i = 0; i < 100; i++) held[i] = x[i];"
    body += "__syncthreads();\n#pragma unroll\nfor (int i = 0; i < 100; i++) x[i] *= held[99 - i];"
    code = f"start(); run(kernel({body!r}), np.zeros(100, 'f4'), threads=%d)"
    assert_passes(code % 256)
    assert_fails(code % 1024, "its registers")


IN_A_THREAD = """
import threading
start()
thread = threading.Thread(target=driver.cuMemAlloc, args=[8])
thread.start(), thread.join()
"""
IN_A_FORK = """
start()
if not os.fork():
    driver.cuDeviceGetCount(), os._exit(0)
os.wait()
"""
IN_A_CAPTURE = """
start()
stream = call("cuStreamCreate", 0)
call("cuStreamBeginCapture", stream, driver.CUstreamCaptureMode(0))
call("cuStreamSynchronize", stream)
"""


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("call('cuDeviceGetCount')", "before cuInit"),
        ("call('cuInit', 0); call('cuMemAlloc', 8)", "with no current context"),
        ("start(); call('cuCtxPopCurrent'); call('cuStreamCreate', 0)", "with no current context"),
        ("call('cuInit', 0); preloaded('cublas').cublasCreate_v2(bytes(8))", "no current context"),
        (IN_A_THREAD, "with no current context"),
        (IN_A_FORK, "in a forked child"),
        (IN_A_CAPTURE, "a sync during a stream capture"),
        ("start(); download(call('cuMemAlloc', 8), np.zeros(2))", "outside the device's memory"),
    ],
    ids=["init", "context", "popped", "cublas", "thread", "fork", "capture", "copy"],
)
def test_misuse_of_the_driver_fails_the_run(code, reason):
    assert_fails(code, reason)


def test_a_driver_knows_no_version_after_its_own():
    code = """
start()
assert call("cuDriverGetVersion") == 12000
look_up, found = ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2, ctypes.c_void_p()
assert look_up(b"cuInit", ctypes.byref(found), 12000, None, None) == 0 and found
assert look_up(b"cuInit", ctypes.byref(found), 12010, None, None) == 1 and not found
"""
    assert_passes(code, DRIVER=12000)


def test_a_command_keeps_its_status_and_its_own_flags_come_last(monkeypatch):
    monkeypatch.setenv("THEANO_FLAGS", "floatX=float64")
    result = emulate("print(os.environ['THEANO_FLAGS']); raise SystemExit(3)")
    assert result.returncode == 3
    assert result.stdout.startswith("device=cuda,floatX=float32,cxx=,")
    assert result.stdout.endswith(",floatX=float64\n")
