"""The GPU kernels: generated CUDA, with cuBLAS for matrix products. `rnnlab.cuda` runs them."""
