"""Benchmarks on kinds of input for which torch picks other kernels than for a square matrix."""
