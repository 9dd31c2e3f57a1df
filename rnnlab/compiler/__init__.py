"""From a graph to C, CUDA or NumPy."""
