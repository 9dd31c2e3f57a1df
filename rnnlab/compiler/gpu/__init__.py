"""The kernels as CUDA, with cuBLAS for their products."""
