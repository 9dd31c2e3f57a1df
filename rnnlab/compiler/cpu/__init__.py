"""The CPU kernels: vectorized C that runs on several threads with OpenMP."""
