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


def tolerances(dtype: str, largest: float, tf32: bool = False) -> tuple[float, float]:
    """`dtype` may go on with a shape. `largest` is the size of the largest expected value."""
    if tf32 and dtype.startswith("float32"):
        dtype = "float16"
    relative, absolute = next((t for n, t in _TOLERANCES.items() if dtype.startswith(n)), (0, 0))
    if relative:  # Or zeros would pass for a wide softmax. Below float32's, all may be noise.
        absolute = min(absolute, max(relative * largest, _TOLERANCES["float32"][1]))
    return relative, absolute
