"""A nightly benchmark pipeline for PyTorch operators."""
