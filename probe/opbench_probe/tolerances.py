"""How far two outputs of one dtype may differ. No torch is imported here."""

# Relative, and absolute. Another order of a long sum stays within them, and a lower precision
# does not. Integers must be equal, and a quantized value may round the other way.
_TOLERANCES = {
    "float64": (1e-7, 1e-10),
    "complex128": (1e-7, 1e-10),
    "float32": (1e-4, 1e-6),
    "complex64": (1e-4, 1e-6),
    "float16": (1e-2, 1e-4),
    "complex32": (1e-2, 1e-4),
    "bfloat16": (5e-2, 1e-4),
    "float8": (0.25, 1e-3),
    "qint": (0, 1),
    "quint": (0, 1),
}


def tolerances(dtype: str) -> tuple[float, float]:
    """`dtype` may go on with a shape, as in "float32[8,16]"."""
    return next((pair for name, pair in _TOLERANCES.items() if dtype.startswith(name)), (0, 0))
