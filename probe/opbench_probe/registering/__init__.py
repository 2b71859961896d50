"""The registry of the benchmarks that files declare, and the objects made from them."""
