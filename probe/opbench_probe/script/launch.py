"""What `opbench script` starts in a target: the file as `__main__`, with our harness first."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from opbench_probe import neighbours
from opbench_probe.failures import explain


def main() -> None:
    del sys.argv[0]
    path = Path(sys.argv[0]).absolute()
    try:
        sys.path += neighbours.folders_around(path)
        neighbours.provide_caffe2(path)
        runpy.run_path(str(path), run_name="__main__")
    except Exception as error:
        print(f"# {path.name} failed: {explain(error, str(path))}", file=sys.stderr)
        sys.exit(3)
