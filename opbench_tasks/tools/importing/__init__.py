"""Brings the results of PyTorch's operator_benchmark into the store."""
