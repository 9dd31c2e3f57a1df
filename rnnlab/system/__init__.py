"""The machine's services: files, memory, processes, signals, the compiler and CUDA."""
