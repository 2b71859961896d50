import subprocess
import sys
import tempfile

from opbench_tasks.base.scratch import scratch_folder

KILLED = """
import os
from opbench_tasks.base.scratch import scratch_folder
with scratch_folder("test") as folder:
    (folder / "large").write_text("...")
    os.kill(os.getpid(), 9)
"""


def test_a_killed_processs_folder_goes_with_the_next_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (mine := tmp_path / "opbench-store").mkdir()
    (mine / "a").write_text("...")
    with scratch_folder("test") as live:
        (live / "a").write_text("...")
        subprocess.run([sys.executable, "-c", KILLED])
        assert len([*tmp_path.iterdir()]) == 3
        with scratch_folder("test") as new:
            assert {*tmp_path.iterdir()} == {mine, live, new}
