"""Replaces parts of a model's Theano graph with generated C or CUDA kernels."""
