"""The built-in benchmarks, a file for each family of operators."""
