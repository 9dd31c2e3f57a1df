"""The fused kernels as CUDA, with cuBLAS for their products. `rnnlab.cuda` runs them."""
