"""Sets a case's time on the CPU beside its time on an accelerator, and finds where that wins."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opbench_tasks.base.document import Quoted, Section
from opbench_tasks.base.wording import direction_and_mode, speed_up
from opbench_tasks.report.findings import RunReport
from opbench_tasks.store.dtypes import dtypes_of
from opbench_tasks.summary.times import Row, Times, times_of

# The columns of the results that a row needs, to be matched with the other device's.
COLUMNS_FOR_PAIRS = (
    *("case_id", "case_name", "op", "device", "direction", "mode", "file", "params", "pool"),
    *("inputs", "outputs", "threads", "timer", "median_us", "launch_us"),
)
ABOUT_THE_CROSSOVER = (
    "The GPU wins if its kernel and its launch together take less than the CPU's call. "
    "A size is the number of elements in the largest input. The CPU uses one thread unless more "
    "are named, and copies to the device are not counted"
)
_SHAPE = re.compile(r"\w\[([\d,]*)\]")  # As in "2*float32[8,16]".
_COMPLEX = re.compile(r"(?:\d+\*)?(complex\d+)\[")


@dataclass(frozen=True)
class DevicePair:
    """One case of one run, timed on the CPU and on an accelerator."""

    cpu: Row
    gpu: Row
    cpu_times: Times
    gpu_times: Times
    name: str  # The case's name without its device.
    elements: int
    dtype: str | None

    @property
    def ratio(self) -> float:
        """The accelerator's time with its launch included, over the CPU's."""
        return self.gpu_times.total_us / self.cpu_times.total_us

    @property
    def in_words(self) -> str:
        factor = speed_up(min(self.ratio, 1 / self.ratio))
        if factor == speed_up(1):
            return "about as fast"
        return f"{factor} {'faster' if self.ratio < 1 else 'slower'}"


@dataclass(frozen=True)
class Crossover:
    """The pairs of one operator that differ only in their shapes and layouts, smallest first."""

    title: str
    pairs: list[DevicePair]

    @property
    def losses(self) -> list[DevicePair]:
        return [pair for pair in self.pairs if pair.ratio >= 1]

    @property
    def first_win(self) -> DevicePair | None:
        """The smallest pair such that the accelerator wins every case of that size or more."""
        largest_loss = self.losses[-1].elements if self.losses else -1
        return next((pair for pair in self.pairs if pair.elements > largest_loss), None)

    @property
    def telling_pair(self) -> DevicePair:
        """The pair that shows the answer: the first win, or else the largest loss."""
        return self.first_win or self.losses[-1]

    @property
    def in_words(self) -> str:
        """Complete the sentence "The GPU wins ...". It claims nothing for a size not timed."""
        smallest, largest = self.pairs[0].elements, self.pairs[-1].elements
        wins = len(self.pairs) - len(self.losses)
        if wins and self.losses:
            if first := self.first_win:
                return (
                    f"from {first.elements:,} elements, and loses at {self.losses[-1].elements:,}"
                )
            return f"in {wins} of {len(self.pairs)} cases, and loses at the largest size"
        cases = "in every case" if wins else "in no case"
        if smallest == largest:
            return f"{cases}, timed only at {largest:,} elements" if largest else cases
        return f"{cases}, timed from {smallest:,} to {largest:,} elements"


def rows_of(report: RunReport) -> list[Row]:
    """Return the findings, each with its case's file and params, which pairing needs."""
    cases = {case.case_id: case for case in report.plan.cases()}
    return [
        vars(finding) | {"file": case.file, "params": case.params}
        for finding in report.findings
        if (case := cases.get(finding.case_id))
    ]


def name_without_device(case_name: str, devices: Iterable[str]) -> str:
    return "_".join(word for word in case_name.split("_") if word not in devices)


def identity_on_any_device(row: Row, devices: Iterable[str]) -> tuple[object, ...]:
    """Return what the same case has in common on all devices. Names alone may repeat."""
    params = sorted(item for item in dict(row["params"]).items() if item[0] != "device")
    name = name_without_device(row["case_name"], devices)
    return row["op"], row["direction"], row["mode"], row["file"], name, *params


def elements_of(row: Row) -> int:
    """Count the elements of the largest input, or of the largest output if there is no input."""
    shapes = _SHAPE.findall(row.get("inputs") or row.get("outputs") or "")
    return max((math.prod(map(int, filter(None, one.split(",")))) for one in shapes), default=0)


def find_crossovers(rows: Sequence[Row]) -> list[Crossover]:
    """Pair the rows of one run and group the pairs. Groups of a single size come last."""
    pairs = _device_pairs(rows)
    has_several_pools = len({(pair.cpu["pool"], pair.gpu["pool"]) for pair in pairs}) > 1
    groups = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: (pair.elements, pair.cpu_times.total_us)):
        groups[_group_title(pair, has_several_pools)].append(pair)

    def order(group: Crossover) -> tuple[bool, bool, str]:
        has_one_size = group.pairs[0].elements == group.pairs[-1].elements
        return has_one_size, group.pairs[0].cpu["direction"] != "forward", group.title

    return sorted((Crossover(title, own) for title, own in groups.items()), key=order)


def side_by_side_section(pairs: Iterable[tuple[Crossover, DevicePair]]) -> Section:
    rows: list[list[str]] = [
        [
            Quoted(pair.name),
            direction_and_mode(pair.cpu["direction"], pair.cpu["mode"]),
            str(pair.cpu_times),
            str(pair.gpu_times),
            pair.in_words,
            Quoted(group.title),
            group.in_words,
        ]
        for group, pair in pairs
    ]
    columns = ["case", "direction", "CPU", "GPU", "the GPU is", "among", "the GPU wins"]
    return Section("CPU and GPU, launch included", columns, rows)


def devices_section(report: RunReport, most_rows: int) -> Section:
    """Show every pair if they all fit, and otherwise one for each group."""
    groups = find_crossovers(rows_of(report))
    pairs = [(group, pair) for group in groups for pair in group.pairs]
    if len(pairs) > most_rows:
        pairs = [(group, group.telling_pair) for group in groups]
    return side_by_side_section(pairs).cut(most_rows)


def _device_pairs(rows: Sequence[Row]) -> list[DevicePair]:
    # A machine without a GPU has skipped rows for it, and need not start DuckDB for their dtypes.
    if len({row["device"] for row in rows if times_of(row)}) < 2:
        return []
    devices = {row["device"] for row in rows}
    by_identity = defaultdict(list)
    for row, dtype in zip(rows, dtypes_of(rows), strict=True):
        if times := times_of(row):
            # A benchmark may choose its size or its dtype by the device, and keep its name.
            identity = identity_on_any_device(row, devices), elements_of(row), dtype
            by_identity[identity].append((row, times))
    pairs = []
    for (_, elements, dtype), own in by_identity.items():
        on_accelerators = [timed for timed in own if timed[0]["device"] != "cpu"]
        for cpu, cpu_times in (timed for timed in own if timed[0]["device"] == "cpu"):
            name = name_without_device(cpu["case_name"], devices)
            pairs += [
                DevicePair(cpu, gpu, cpu_times, gpu_times, name, elements, dtype)
                for gpu, gpu_times in on_accelerators
            ]
    return pairs


def _group_title(pair: DevicePair, has_several_pools: bool) -> str:
    cpu, gpu = pair.cpu, pair.gpu
    # The config may name a format that is no dtype of torch's, such as nf4.
    dtype = dict(cpu["params"]).get("dtype", "").removeprefix("torch.") or pair.dtype
    # The built-in suite labels a case with complex inputs by the dtype of their parts.
    if (inputs := _COMPLEX.match(cpu.get("inputs") or "")) and dtype in ("float32", "float64"):
        dtype = inputs[1]
    parts = [
        f"{cpu['op']} {direction_and_mode(cpu['direction'], cpu['mode'])}",
        dict(cpu["params"]).get("variant"),
        dtype,
        f"{cpu['threads']} CPU threads" if (cpu["threads"] or 1) > 1 else None,
        gpu["device"] if gpu["device"] != "cuda" else None,
        f"{gpu['pool']} against {cpu['pool']}" if has_several_pools else None,
    ]
    return ", ".join(filter(None, parts))
