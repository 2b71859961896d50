"""The result of measuring one case in one target."""

import sys
from dataclasses import dataclass

from opbench_probe.messages.checking import Agreement
from opbench_probe.messages.inspecting import LoadedCode
from opbench_tasks.base.verdicts import Reason, Status
from opbench_tasks.measure.shortages import Shortage

_MAPPED_BYTES = 32 << 20


@dataclass(frozen=True)
class Measurement:
    """The times and other facts of one case in one target. Most fields are stored as columns."""

    status: Status
    error: str | None = None
    samples_us: list[list[float]] | None = None  # By process, then by round.
    launch_us: float | None = None
    control_us: float | None = None
    compile_s: float | None = None
    calls_per_block: int | None = None
    warmup_calls: int | None = None
    timer: str | None = None
    inputs: str | None = None
    restored: bool | None = None
    tf32: str | None = None
    gpu_mhz: float | None = None
    dropped_rounds: int | None = None
    peak_bytes: int | None = None
    bytes_moved: int | None = None
    flops: int | None = None
    limit_gb_per_s: float | None = None
    limit_gflop_per_s: float | None = None
    outputs: str | None = None
    output_nans: int | None = None
    output_checksum: float | None = None
    threads: int | None = None
    pinned_cores: list[int] | None = None
    first_call_us: float | None = None  # The shortest first call among the probes.
    means_us: list[float] | None = None  # By process; set only for a case that pauses occasionally.
    shared_cores: bool | None = None  # Whether other processes kept the case's threads waiting.
    # The fields below are not stored as columns.
    skip_reason: Reason | None = None  # Set if the case is skipped because of the machine.
    shortage: Shortage | None = None
    loaded: LoadedCode | None = None
    launches_us: list[list[float]] | None = None  # By process, then by round.
    volume: int | None = None  # The file system that torch is installed on.
    torch_inode: int | None = None
    footprint_bytes: int = 0
    input_elements: list[int] | None = None
    largest_block_bytes: int | None = None
    overhead_us: float | None = None
    against_baseline: Agreement | None = None  # The check of the candidate's outputs.
    against_reference: Agreement | None = None  # The check of a variant's outputs.
    is_of_one_process: bool = False  # If so, the samples cannot show how processes differ.
    is_checked: bool = False  # For a variant: whether its outputs have been checked.
    # For a variant: its samples under each extra timer that it shares with another variant.
    by_other_timers: dict[str, list[list[float]]] | None = None

    @property
    def maps_blocks(self) -> bool:
        return is_mapped(self.largest_block_bytes or 0)


def is_mapped(block_bytes: int) -> bool:
    """Return whether glibc would allocate a block of this size with a fresh `mmap`.

    It does not if an earlier case has left a large enough hole in the heap, so the time of such an
    allocation depends on what the process has run before.
    """
    return sys.platform == "linux" and block_bytes >= _MAPPED_BYTES
