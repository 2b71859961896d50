"""Thin helpers around torch: devices, tensors, random generators, threads and forks."""
