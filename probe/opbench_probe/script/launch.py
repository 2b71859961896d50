"""What `opbench script` starts in a target: the file as `__main__`, with our harness first."""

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
        if not driver.has_run:  # A file that was written for `--suite` need not call it.
            driver.main()
    except Exception as error:
        print(f"# {path.name} failed: {failure_in_words(error, str(path))}", file=sys.stderr)
        sys.exit(3)
