"""Runs Theano's graphs on a CUDA GPU, through NVIDIA's driver, NVRTC and cuBLAS.

Theano builds, differentiates and optimizes a graph just as it does for the CPU. `linker.py` then
runs the result on the GPU. Read the modules in this order:

1. `driver`, `memory`, `array` and `transfers`: the device, and arrays in its memory.
2. `launch`, `elementwise`, `reduction`, `blas` and `indexing`: the kernels of all ordinary ops.
3. `registry`, `scalars`, `ops`, `nnet` and `scan`: how each of Theano's ops uses those kernels.
4. `program`, `shared` and `linker`: how a whole Theano function runs.
5. `graphs`: how a training step becomes one CUDA graph.

Only `driver.py` may be imported before `rnnlab.backend` has started Theano.
"""
