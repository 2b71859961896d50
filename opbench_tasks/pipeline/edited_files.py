"""Starts a new series for a case whose time has moved with an edit to its benchmark file.

Both sides of a comparison run today's file, so no comparison can see such a move. The new series
is marked in the column `benchmark_version`, where every reader of the results finds it.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from opbench_probe.base.declarations import MAY_DECLARE
from opbench_probe.base.protocol import digest
from opbench_tasks.base.verdicts import CHANGED
from opbench_tasks.compare.unpaired import judge_unpaired
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import median_us
from opbench_tasks.measure.target import PROBE_HOME
from opbench_tasks.track.pool_run import Result, version_after_edit
from opbench_tasks.track.series import Series

_IMPORT_LINE = re.compile(r"^[ \t]*(?:from|import) .*", re.MULTILINE)


def digest_files(files: Iterable[str], suite: Iterable[str]) -> dict[str, str]:
    """Digest each file together with the suite's other benchmark files that it imports."""
    paths = {file: PROBE_HOME / file for file in {*files, *suite}}
    texts = {
        file: path.read_text(errors="replace") for file, path in paths.items() if path.is_file()
    }
    declaring = {
        f for f, text in texts.items() if Path(f).is_absolute() and MAY_DECLARE.search(text)
    }

    def with_imports(file: str, found: set[str]) -> set[str]:
        found.add(file)
        named = set(re.findall(r"\w+", " ".join(_IMPORT_LINE.findall(texts[file]))))
        for other in declaring:
            if other not in found and Path(other).stem in named:
                with_imports(other, found)
        return found

    own = (file for file in files if file in texts)
    return {file: digest(sorted(texts[one] for one in with_imports(file, set()))) for file in own}


def benchmark_version(
    result: Result, last: Series | None, baselines: Sequence[Measurement], threshold: float
) -> str:
    """Return the benchmark version to store. `result` has the one that its file declares."""
    declared = result.benchmark_version
    if not last or last.benchmark_version is None:
        return declared
    if declared not in (last.benchmark_version, last.benchmark_version.rpartition("+")[0]):
        return declared
    is_edited = last.file_digest not in (None, result.file_digest)
    # The edit is the cause only if the baseline has moved too, or the build is unchanged.
    can_tell = any(one.samples_us for one in baselines) or result.build.is_known_to_be(last.good)
    if is_edited and can_tell and result.file_digest and result.median_us and last.worked_us:
        times_us = [
            result.median_us,
            *(median_us(one.samples_us) for one in baselines if one.samples_us),
        ]
        machine = (
            result.control_us / last.control_us if result.control_us and last.control_us else 1
        )
        verdicts = {
            judge_unpaired(t / last.worked_us, 1, machine, threshold).verdict for t in times_us
        }
        if len(verdicts) == 1 and verdicts <= {*CHANGED}:
            return version_after_edit(declared, result.file_digest)
    return last.benchmark_version
