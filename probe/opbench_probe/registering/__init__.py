"""The registry of the configs that benchmark files declare, and the base class of benchmarks."""
