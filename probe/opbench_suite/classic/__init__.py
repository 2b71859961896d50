"""The cases that PyTorch's operator_benchmark also has, with the same names."""
