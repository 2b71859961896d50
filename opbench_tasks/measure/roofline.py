"""Derives a case's bandwidth, FLOP rate, bottleneck and share of the machine's peak rate."""

from opbench_tasks.measure.measurement import Measurement

_FEW_BYTES = 1 << 13  # With less data than this, a call's time is all overhead.


def roofline(found: Measurement, median_us: float, direction: str) -> dict[str, object]:
    """Return the columns of the results that say how efficient the case is."""
    moved, flops = found.bytes_moved, found.flops
    rates = {
        "memory": (moved / median_us / 1e3 if moved else None, found.limit_gb_per_s),
        "compute": (flops / median_us / 1e3 if flops else None, found.limit_gflop_per_s),
    }
    shares = {name: 100 * rate / limit for name, (rate, limit) in rates.items() if rate and limit}
    bound = max(shares, key=lambda name: shares[name], default=None)
    # A GPU's time excludes the launch. If launching takes longer, the host is the bottleneck.
    overhead_us = found.launch_us / 2 if found.launch_us else found.overhead_us or 0
    if overhead_us > median_us / 2 or (moved is not None and moved < _FEW_BYTES):
        bound = "autograd" if direction == "backward" else "dispatch"
    return {
        "gb_per_s": rates["memory"][0],
        "gflop_per_s": rates["compute"][0],
        "limit_percent": max(shares.values(), default=None),
        "bound": bound,
    }
