from types import SimpleNamespace

import pytest

from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.pipeline.edited_files import benchmark_version, digest_files
from opbench_tasks.track.pool_run import Result


def times(time_us):
    processes_us = [time_us * factor for factor in (0.99, 1, 1, 1.01)]
    return {"status": "ok", "median_us": time_us, "processes_us": processes_us, "control_us": 1}


@pytest.mark.parametrize(
    ("last_version", "declared", "file", "candidate_us", "baseline_us", "version"),
    [
        ("1", "1", "edited", 20, "the same build", "1+edited"),
        ("1", "1", "edited", 20, None, "1"),  # Nothing tells the edit from the build.
        ("1", "1", "edited", 5, 5, "1+edited"),
        ("1", "1", "edited", 20, 10, "1"),  # The build has moved it.
        ("1", "1", "edited", 10, None, "1"),
        ("1", "1", "same", 20, None, "1"),
        ("1+earlier", "1", "same", 10, None, "1+earlier"),
        ("1+earlier", "2", "edited", 20, None, "2"),
    ],
)
def test_the_version(last_version, declared, file, candidate_us, baseline_us, version):
    last = SimpleNamespace(
        **times(10), benchmark_version=last_version, file_digest="same", worked_us=10, good="key"
    )
    own = times(candidate_us) | {"benchmark_version": declared, "file_digest": file}
    is_unchanged = baseline_us == "the same build"
    own["build"] = SimpleNamespace(is_known_to_be=lambda _: is_unchanged)
    baseline_us = None if is_unchanged else baseline_us
    result = Result(**dict.fromkeys(Result.__annotations__) | own)
    samples = [
        [[time_us] for time_us in times(one)["processes_us"]] for one in [baseline_us] if one
    ]
    baselines = [Measurement("ok", samples_us=side) for side in samples]
    assert benchmark_version(result, last, baselines, 0.2) == version


def test_a_files_digest_follows_the_declaring_files_that_it_imports(tmp_path):
    def digest_after(name, text):
        (tmp_path / name).write_text(f"{text}\ngenerate_pt_test()")
        return digest_files([str(tmp_path / "a.py")], map(str, tmp_path.iterdir()))

    first = digest_after("a.py", "from b import kernel")
    assert digest_after("c.py", "") == first != digest_after("b.py", "")
