"""Benchmarks made from plain callables: decorated functions, statements and timer scripts."""
