"""Operating-system utilities: files, memory, processes, signals, the C++ compiler and CUDA."""
