"""A case's median and spread, from its samples."""

import statistics


def median_us(samples_us: list[list[float]]) -> float:
    """The process is the unit of replication, so each counts once towards the median."""
    return statistics.median(map(statistics.median, samples_us))


def median_and_spread(samples_us: list[list[float]]) -> dict[str, float | None]:
    medians = [statistics.median(process) for process in samples_us]
    blocks = [sample for process in samples_us for sample in process]
    quartiles = statistics.quantiles(blocks, method="inclusive") if len(blocks) > 1 else None
    return {
        "median_us": median_us(samples_us),
        "iqr_us": quartiles[2] - quartiles[0] if quartiles else None,
        "process_sd_us": statistics.stdev(medians) if len(medians) > 1 else None,
    }
