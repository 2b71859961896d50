"""How near a case comes to its machine's limit, and the sections that list the farthest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opbench_tasks.base.document import Section
from opbench_tasks.base.wording import case_cells
from opbench_tasks.report.findings import Finding
from opbench_tasks.summary.times import Row, times_of

_NEAR_THE_LIMIT_PERCENT = 50
# The bandwidth is measured on at least this much data, since a smaller kernel is mostly its start.
_FEWEST_KERNEL_BYTES = 1 << 18
ABOUT_THE_LIMIT = (
    "The limit is the best rate that the same device reached in the same run: in a copy, a fill "
    "or a sum over as many bytes, or in a large matrix product. With a warm L2 cache, data that "
    "fits there is held against the cache's bandwidth. A share can pass 100%"
)


@dataclass(frozen=True)
class LimitShare:
    percent: float
    resource: str  # Either "memory" or "compute".
    rate: str
    limit: str  # Empty if the run has not stored it.
    is_too_small: bool  # A kernel on so little data cannot come near the limit.


def kernel_limit_percent(row: Row) -> float | None:
    """Return a kernel's share of the limit. The launch time is not counted."""
    times = times_of(row)
    return row.get("limit_percent") if times and times.has_kernel else None


def share_in_words(percent: float | None) -> str:
    return "" if percent is None else f"{percent:.0f}%" if percent >= 10 else f"{percent:.2g}%"


def rate_in_words(rate: float, unit: str) -> str:
    return f"{rate:,.0f} {unit}" if rate >= 100 else f"{rate:.3g} {unit}"


def limit_share(finding: Finding) -> LimitShare | None:
    """Return the share of any kernel, or of a call on the CPU that is not mostly overhead."""
    percent = kernel_limit_percent(vars(finding))
    if finding.device == "cpu" and finding.bound in ("memory", "compute"):
        percent = finding.limit_percent
    if percent is None:
        return None
    memory = finding.gb_per_s, finding.limit_gb_per_s
    compute = finding.gflop_per_s, finding.limit_gflop_per_s
    is_compute = finding.bound == "compute" or _fraction(*compute) > _fraction(*memory)
    unit, rates = ("GFLOP/s", compute) if is_compute else ("GB/s", memory)
    rate, limit = (rate_in_words(own, unit) if own else "" for own in rates)
    moved_bytes = round(1e3 * (finding.gb_per_s or 0) * (finding.median_us or 0))
    is_too_small = finding.device != "cpu" and 0 < moved_bytes < _FEWEST_KERNEL_BYTES
    return LimitShare(percent, "compute" if is_compute else "memory", rate, limit, is_too_small)


def with_kernel_shares(section: Section, rows: Sequence[Row]) -> Section:
    """Add a column for the share of the limit, if any of the section's cases is a kernel."""
    shares = [share_in_words(kernel_limit_percent(row)) for row in rows]
    if not any(shares):
        return section
    cells = [[*own, share] for own, share in zip(section.rows, shares, strict=True)]
    return Section(section.title, [*section.columns, "kernel's share of the limit"], cells)


def farthest_sections(findings: Sequence[Finding], most_rows: int) -> list[Section]:
    """List the kernels and the CPU's calls apart, so that neither crowds the other out."""
    kernels = [
        [*case_cells(f), str(times_of(vars(f))), *_figures(share), share.limit, f.l2_cache or ""]
        for f, share in _worst_by_operator(f for f in findings if f.device != "cpu")
    ]
    calls = [
        [*case_cells(finding), *_figures(share)]
        for finding, share in _worst_by_operator(f for f in findings if f.device == "cpu")
    ]
    of_kernels = ["case", "direction", "time", "rate", "of the limit", "limit", "L2 cache"]
    of_calls = ["case", "direction", "rate", "of the limit"]
    return [
        Section("Kernels farthest from the device's limit", of_kernels, kernels[:most_rows]),
        Section("Farthest from the machine's limit", of_calls, calls[:most_rows]),
    ]


def _worst_by_operator(findings: Iterable[Finding]) -> list[tuple[Finding, LimitShare]]:
    shares = [(finding, share) for finding in findings if (share := limit_share(finding))]
    worst: dict[str, tuple[Finding, LimitShare]] = {}
    for finding, share in sorted(shares, key=lambda pair: pair[1].percent):
        if share.percent < _NEAR_THE_LIMIT_PERCENT and not share.is_too_small:
            worst.setdefault(finding.op, (finding, share))
    return [*worst.values()]


def _figures(share: LimitShare) -> list[str]:
    return [share.rate, share_in_words(share.percent)]


def _fraction(rate: float | None, limit: float | None) -> float:
    return rate / limit if rate and limit else 0
