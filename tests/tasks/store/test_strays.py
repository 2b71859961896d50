import opbench as api
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.summary.headline import headline_of


def test_a_stray_or_damaged_file_anywhere_costs_only_itself(track, tmp_path, caplog):
    track.night({"a": 10, "b": 10})
    track.night({"a": 12, "b": 10})
    run_id = track.night({"a": 12, "b": 10}, finish=False)
    strays = []
    for path in [path for path in tmp_path.glob("*/**/*") if ".drafts" not in path.parts]:
        strays.append(path.with_name(f"._{path.name}"))
        strays[-1].write_bytes(b"\x00\x05\x16\x07")
    (tmp_path / "runs/20260101-000000-0000000").write_text("no folder")
    (tmp_path / "decisions/folder.json").mkdir(parents=True)
    for key in "decisions/loop.json", "results/month=2026-01/20260101-000000-0000000.parquet":
        (tmp_path / key).symlink_to(tmp_path / key)  # Not even root can read it.
    report = finish_run(track.settings, run_id, {})
    assert headline_of(report).action_needed is False and len(api.results(tmp_path)) == 6
    assert [path for path in strays if str(path) not in caplog.text] == []

    run_id = track.night({"a": 12, "b": 10}, finish=False)
    damaged = ["opbench.json", f"incoming/{run_id}/results-00001.parquet"]
    damaged += [f"incoming/{run_id}/shard-0.json", f"runs/{run_id}/outcome.json"]
    for key in *damaged, "schedules.json":
        (tmp_path / key).write_bytes(b"torn")
    report = finish_run(track.settings, run_id, {})
    assert [finding.verdict == "missing" for finding in report.findings] == [False, True]
    assert all(any(key in gap.why for gap in report.gaps) for key in damaged[:3])
    assert track.store.read_timetable().since == {} and track.alerts() == [("open", "1", "2")]
