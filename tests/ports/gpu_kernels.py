"""Takes the GPU's kernels to a system on which the emulator does not run.

gpu_kernels.py collect FOLDER    on the emulator: saves the source of each kernel of some models
gpu_kernels.py compile FOLDER    with no GPU: saves a cubin beside each source
"""

import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[2]
sys.path[:0] = [str(ROOT), str(ROOT / "benchmarks")]


def collect(folder):
    import gpu_checks

    from rnnlab import backend

    backend.start()
    from rnnlab.compiler.choice import choose_backend
    from rnnlab.compiler.gpu.gpu_backend import GpuBackend
    from rnnlab.cuda import launch

    sources, load_module = set(), launch.load_module
    launch.load_module = lambda source: sources.add(source) or load_module(source)
    lstm = gpu_checks.CASES["tied-adam"]
    backends = GpuBackend(loop="kernel"), GpuBackend("bf16", "graph"), choose_backend(kernels=False)
    cases = [replace(lstm, model=lstm.model | {"backend": b, "dropout": 0.1}) for b in backends]
    for case in [*cases, gpu_checks.CASES["layer-norm"]]:
        model, batches = case.make()
        model.step(batches[0], gpu_checks.RATE, gpu_checks.DECAY)
    for number, source in enumerate(sorted(sources)):
        Path(folder, f"{number}.cu").write_text(source, "utf-8")


def compile_all(folder):
    from rnnlab import backend
    from rnnlab.system import cuda

    backend.start("cpu", compiler=False)
    from rnnlab.cuda import driver, launch

    generation = cuda.choose_generation("a GPU", 89, driver_version=(12, 0))
    driver.gpu = SimpleNamespace(libraries=cuda.load_libraries(generation))
    for file in Path(folder).glob("*.cu"):
        cubin, _ = launch.compile_to_cubin(file.read_text("utf-8"), ["--gpu-architecture=sm_89"])
        file.with_suffix(".cubin").write_bytes(cubin)


if __name__ == "__main__":
    {"collect": collect, "compile": compile_all}[sys.argv[1]](sys.argv[2])
