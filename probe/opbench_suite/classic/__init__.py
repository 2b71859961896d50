"""The cases that PyTorch's operator_benchmark has too, under its names."""
