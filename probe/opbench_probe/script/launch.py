"""The entry point of `opbench script` in a target.

It runs the file as `__main__`, with opbench's `operator_benchmark` package ahead of any other.
"""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from opbench_probe.importing import neighbours
from opbench_probe.runtime.devices import import_back_ends
from opbench_probe.runtime.failures import failure_in_words
from opbench_probe.script import driver


def main() -> None:
    del sys.argv[0]
    path = Path(sys.argv[0]).absolute()
    try:
        import_back_ends()
        sys.path += neighbours.folders_around(path)
        neighbours.provide_caffe2(path)
        runpy.run_path(str(path), run_name="__main__")
        if not driver.has_run:
            # A file that was written for `--suite` may not call `benchmark_runner.main()` itself.
            driver.main()
    except Exception as error:
        print(f"# {path.name} failed: {failure_in_words(error, str(path))}", file=sys.stderr)
        sys.exit(3)
