"""What `pip install .` asks for, beside each torch."""

import json
import subprocess
import sys
import venv

import pytest

from tests.conftest import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(("torch", "is_held"), [("2.2.2+cpu", True), ("2.10.0", False)])
def test_numpy_1_stays_beside_a_torch_that_needs_it(tmp_path, torch, is_held):
    venv.create(tmp_path, symlinks=True)
    [site] = tmp_path.glob("lib/*/site-packages")
    (about := site / f"torch-{torch}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: torch\nVersion: {torch}\n")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "bin/python", "install", "--quiet"]
    report = subprocess.check_output([*pip, "--dry-run", "--no-deps", "--report=-", ROOT])
    [installed] = json.loads(report)["install"]
    assert ("numpy<2" in installed["metadata"]["requires_dist"]) == is_held
