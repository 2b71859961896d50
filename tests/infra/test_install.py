"""What `pip install .` asks for, beside the packages that are there."""

import json
import subprocess
import sys
import venv

import pytest

from tests.conftest import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("versions", "is_held"),
    [
        ({"torch": "2.2.2+cpu"}, True),
        ({"torch": "2.10.0", "numpy": "1.26.4"}, True),
        ({"torch": "2.10.0", "numpy": "2.1.0"}, False),
    ],
)
def test_numpy_1_stays_where_it_is_installed_or_needed(tmp_path, versions, is_held):
    venv.create(tmp_path, symlinks=True)
    [site] = tmp_path.glob("lib/*/site-packages")
    for name, version in versions.items():
        (about := site / f"{name}-{version}.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "bin/python", "install", "--quiet"]
    report = subprocess.check_output([*pip, "--dry-run", "--no-deps", "--report=-", ROOT])
    [installed] = json.loads(report)["install"]
    assert ({"numpy<2", "pyarrow<26"} <= {*installed["metadata"]["requires_dist"]}) == is_held
