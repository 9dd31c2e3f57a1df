"""The kernels as vectorised C, on OpenMP."""
