"""Starts a new series for a case whose time has moved with an edit to its benchmark file.

Both sides of a comparison run today's file, so no comparison can see such a move. The new series
is marked in the column `benchmark_version`, where every reader of the results finds it.
"""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace

from opbench_probe.surveying.contents import file_digest
from opbench_tasks.base.verdicts import CHANGED, Status
from opbench_tasks.measure.rounds import Measurement
from opbench_tasks.measure.target import PROBE_HOME
from opbench_tasks.report.screening import screen
from opbench_tasks.track.pool_run import Result, version_after_edit
from opbench_tasks.track.series import Series


def digest_files(files: Iterable[str]) -> dict[str, str]:
    paths = {file: PROBE_HOME / file for file in files}
    return {file: file_digest(path) for file, path in paths.items() if path.is_file()}


def benchmark_version(
    result: Result, last: Series | None, baselines: Sequence[Measurement], threshold: float
) -> str:
    """Return the version for the row. The result has the version that its file declares."""
    declared = result.benchmark_version
    if not last or last.benchmark_version is None:
        return declared
    if declared not in (last.benchmark_version, last.benchmark_version.rpartition("+")[0]):
        return declared
    is_edited = last.file_digest not in (None, result.file_digest)
    if is_edited and result.file_digest and result.status == last.status == Status.OK:
        # Had only the candidate moved, the build would be the cause.
        sides = [result, *(_like(result, one) for one in baselines if one.samples_us)]
        verdicts = {one.verdict for one in screen([(side, last) for side in sides], threshold)}
        if len(verdicts) == 1 and verdicts <= {*CHANGED}:
            return version_after_edit(declared, result.file_digest)
    return last.benchmark_version


def _like(result: Result, baseline: Measurement) -> Result:
    times_us = [statistics.median(process) for process in baseline.samples_us or ()]
    return replace(result, processes_us=times_us, median_us=statistics.median(times_us))
