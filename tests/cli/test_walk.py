"""The commands of docs/start.md, as they stand there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT


@pytest.mark.slow
@pytest.mark.long
def test_the_walk_from_a_statement_to_a_nightly(tmp_path, alerts_shown):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/start.md").read_text(), re.DOTALL)
    script = "".join(blocks).replace("/tmp/opbench-examples", str(tmp_path / "examples"))
    script += "opbench alerts script $(opbench alerts --store ../store | awk 'NR == 2 {print $1}')"
    env = {
        f"GIT_{role}_{part}": "t@example.invalid"
        for role in ("AUTHOR", "COMMITTER")
        for part in ("NAME", "EMAIL")
    }
    env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env |= {"OPBENCH_TIMING__PROCESSES": "2", "OPBENCH_COMPARE__MAX_WAVES": "6"}
    command = ["bash", "-ec", f"{script} --store ../store"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("outputs and gradients agree") == 4
    assert "2 with more memory" in done.stdout and "status 1" in done.stdout
    assert "Action needed: 1 new alert" in done.stdout and "Lead: An extra copy" in done.stdout
    assert "\nimport rmsnorm\n" in done.stdout and "needs more than torch" not in done.stdout
    assert done.stderr.count("Building the") == 2
    assert (tmp_path / "examples/rank.png").read_bytes().startswith(b"\x89PNG")
    page = (tmp_path / "examples/store/site/nightly/index.html").read_text()
    assert "rms_norm" in alerts_shown(page)
