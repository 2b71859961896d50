import json
import os
from pathlib import Path

import pytest

import opbench as api
from opbench_tasks.base.errors import UsageError
from opbench_tasks.report.assembly import read_report
from opbench_tasks.store.compaction import compact
from opbench_tasks.store.store import Store
from opbench_tasks.summary.run import summarise
from opbench_tasks.tools.importing.runs import LIMIT_MB, read_runs
from opbench_tasks.tools.importing.storing import import_files

SAMPLES = Path(__file__).parents[4] / "shared/data/results"
HEAD = "Benchmarking Framework,Benchmarking Module Name,Case Name,tag,run_backward,Execution Time\n"
SHEET = f"""{HEAD}\
PyTorch,cat,"cat_sizes(1,2)_flagFalse_cuda",short,False,1234.5
PyTorch,add,add_M1_cpu_bwd1_BACKWARD,short,True,2.459
"""
GERMAN = f"""\
Messungen für März;;;;;

{HEAD.replace(",", ";")}\
PyTorch;cat;cat_sizes(1,2)_flagFALSE_cuda;short;FALSCH;1.234,5
;;;;;
PyTorch;add;add_M1_cpu_bwd1_BACKWARD;short;TRUE;2,459
"""
LOG = """\
# Tag : short

# Benchmarking PyTorch: cat
# Mode: Eager
# Name: cat_sizes(1,2)_flagFalse_cuda
# Input: sizes: (1, 2), flag: False, device: cuda
Forward Execution Time (us) : 1234.500

# Benchmarking PyTorch: add
# Mode: Eager
# Name: add_M1_cpu_bwd1
# Input: M: 1, device: cpu
Backward Execution Time (us) : 2.459
"""
RECORDS = [
    {"test_name": name, "input_config": config, "mode": "Eager", "run": run, "latency": latency}
    for name, config, run, latency in [
        ("cat_sizes(1,2)_flagFalse_cuda", "sizes: (1, 2), flag: False", "Forward", 1234.5),
        ("add_M1_cpu_bwd1", "M: 1, device: cpu", "Backward", 2.459),
    ]
]


def stamped(log, stamp):
    return "".join(f"{stamp} \x1b[32m{line}\x1b[0m\n" for line in log.splitlines())


@pytest.fixture
def file(tmp_path):
    def write(content, name="old.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        SHEET,
        SHEET.replace("\n", "\r\n").encode("utf-16"),
        SHEET.replace("\n", "\r").replace("Benchmarking M", "Benchamrking M"),
        GERMAN.encode("utf-8-sig"),
        f"sep=;\n{GERMAN}".encode("cp1252"),
        GERMAN.replace(";", "\t").replace("1.234", "1\xa0234"),
        SHEET.replace("1234.5", '"1,234.5"'),
        LOG,
        f"Name: Kim\nHere is the log:\n```\n{LOG}# Benchmarking PyTorch: crashes\n```\nThanks!",
        stamped(LOG, "2024-03-01T10:00:00.123Z"),
        stamped(LOG, "[10:00:00] >"),
        f"Test Plan: {' '.join(LOG.split())} Reviewed By: nobody",
        LOG.replace("# ", ""),
        f"See Forward Execution Time (us): less is more\n{LOG}Forward Execution Time (us) : 2.1?",
        f"Forward Execution Time (us), March\n{SHEET}",
        json.dumps(RECORDS, indent=2).encode("utf-8-sig"),
        "\n".join(map(json.dumps, RECORDS)),
        f"From March:\n```json\n{json.dumps(RECORDS)}\n```",
    ],
    ids=lambda _: "",
)
def test_every_form_says_the_same(file, content):
    [run] = read_runs(file(content), "eager")
    assert [(r.operator, r.name, r.device, r.direction, r.times_us) for r in run.readings] == [
        ("cat", "cat_sizes(1,2)_flagFalse_cuda", "cuda", "forward", [1234.5]),
        ("add", "add_M1_cpu_bwd1", "cpu", "backward", [2.459]),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ": holds no result"),
        (HEAD, ": holds no result"),
        (b"PK\3\4\0\0", ": is not plain text"),
        (SHEET.replace("2.459", "2,459"), ", line 3: the row has more cells"),
        (f"{SHEET}Total,,,,,1237", ", line 4: the row has no Case Name"),
        (SHEET[:-20], ", line 3: the row has fewer cells"),
        (
            SHEET.replace("2.459", '"2,459"'),
            ", line 3: '2,459' seems to have a thousands separator",
        ),
        (SHEET.replace("2.459", '"2,45"'), ", line 3: '2,45' may have a decimal mark"),
        (GERMAN.replace("1.234,5", "4.244.240"), ", line 4: '4.244.240' may have"),
        (SHEET.replace("2.459", "nan"), ", line 3: the Execution Time 'nan' is not a number"),
        (SHEET.replace("2.459", "0"), ", line 3: 0.0 is not a valid time"),
        (SHEET.replace("True", "False"), ", line 3: the name ends in _BACKWARD"),
        (SHEET.replace("True", "maybe"), ", line 3: run_backward is 'maybe'"),
        (SHEET.replace("Time", "Time (ms)"), ", line 1: .* may not be a time in us"),
        (SHEET.replace("tag", "Execution Time"), ", line 1: exactly one column .* but 2 are"),
        (LOG[:-2], ", line 13: the log ends in the middle"),
        (LOG + SHEET, ", line 15: results in another format"),
        (LOG[:-45], ", line 11: 'add_M1_cpu_bwd1' has no time"),
        (LOG.replace("Forward", "…"), ", line 5: .* has no time"),
        (LOG.replace("# Name: add", "…"), ", line 13: this time has no '# Name:'"),
        (LOG.replace("2.459", "2,459"), ", line 13: '2,459' is not a time"),
        (json.dumps(RECORDS, indent=1)[:-30], ", line 1.: not valid JSON"),
        (json.dumps(RECORDS)[:-1], ", line 1: the list does not end"),
        (json.dumps([RECORDS[0], {"a": 1}], indent=1), ", line 9: .* 'test_name' is a missing key"),
        (json.dumps([RECORDS[0] | {"latency": "1,5"}]), ", line 1: the latency '1,5' is not a"),
    ],
    ids=lambda _: "",
)
def test_what_is_unclear_is_named_and_nothing_is_stored(file, tmp_path, content, message):
    files = [file(SHEET, "good.csv"), file(content)]
    with pytest.raises(UsageError, match=f"old.txt{message}"):
        import_files(str(tmp_path / "store"), files, None, None, None, "eager")
    assert not (tmp_path / "store").exists()


def test_a_file_past_the_limit_is_refused(file):
    os.truncate(large := file(SHEET), 10**12)
    with pytest.raises(UsageError, match=f"limit of {LIMIT_MB} MB"):
        read_runs(large, "eager")


@pytest.mark.parametrize(
    ("content", "sizes"),
    [
        (LOG * 3, [2, 2, 2]),
        (LOG + LOG.replace("Name: ", "Name: other_"), [4]),
        (LOG + LOG.replace("Eager", "JIT"), [4]),
        (SHEET + SHEET.removeprefix(HEAD), [2, 2]),
        (SHEET + SHEET.splitlines()[1], [2, 1]),
        (SHEET + SHEET.splitlines()[2], [3]),
    ],
    ids=lambda _: "",
)
def test_runs_are_told_from_twins(file, content, sizes):
    assert [len(run.readings) for run in read_runs(file(content), "eager")] == sizes


def test_several_runs_of_a_case_are_its_samples(file):
    times = "".join(f"Run: {n}, Backward Execution Time (us) : {n + 1}.000\n" for n in range(3))
    [run] = read_runs(file(LOG[: LOG.index("Backward")] + times), "eager")
    assert run.readings[1].times_us == [1, 2, 3]


@pytest.mark.parametrize("store", ["folder", "minio"], indirect=True)
def test_importing_twice_adds_nothing(store, file):
    def added(content, day=None):
        runs = import_files(store.location, [file(content)], day, "1.13", "old box", "eager")
        return [run.added for run in runs]

    assert added(SHEET + SHEET.splitlines()[2], "2023-05-01") == [3]
    two_runs = LOG.replace("2.459", "2.5") + LOG
    assert added(two_runs, "2023-05-02") == [2, 2]
    list(compact(store))
    assert added(two_runs, "2023-05-02") == added(two_runs) == [0, 0]
    assert added(GERMAN, "2023-05-02") == [0]
    assert added(stamped(LOG, "2023-06-07 10:00:00"), "2023-05-02") == [2]

    rows = api.results(store.location)
    assert list(rows["started_at"].dt.day) == [1] * 3 + [2] * 4 + [7] * 2
    assert rows["case_id"].nunique() == 3
    assert rows[["track", "method_version", "torch_version", "testbed"]].to_numpy().tolist() == [
        ["imported", "operator_benchmark", "1.13", "old box"]
    ] * len(rows)
    assert list(api.runs(store.location)["ok"]) == [3, 2, 2, 2]


def test_a_file_that_has_grown_adds_only_its_new_rows(file, tmp_path):
    content, place = HEAD, str(tmp_path / "store")
    for number, name in enumerate("ababcdab", 1):
        content += f"PyTorch,{name},{name}_cpu,short,False,{number}.5\n"
        runs = import_files(place, [file(content)], None, None, None, "eager")
        assert sum(run.added for run in runs) == 1
    rows = api.results(place)
    assert sorted(rows["median_us"]) == [n + 0.5 for n in range(1, 9)]
    assert rows["case_id"].nunique() == 4


def test_an_import_does_not_hide_the_last_night(track, file):
    night = track.night({"a": 1})
    [run] = import_files(track.store.location, [file(SHEET)], "2026-06-01", None, None, "eager")
    assert read_report(track.settings).plan.run_id == night.plan.run_id < run.run_id
    assert summarise(read_report(track.settings, run.run_id)).headline.startswith("Imported")


def test_a_killed_import_is_finished_by_the_next(file, tmp_path, monkeypatch):
    arguments = str(tmp_path / "store"), [file(SHEET)], None, None, None, "eager"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Store, "write_outcome", lambda *_: 1 / 0)
        import_files(*arguments)
    os.utime(arguments[1][0], (1.7e9, 1.7e9))
    import_files(*arguments)
    assert len(api.results(arguments[0])) == 2 and list(api.runs(arguments[0])["ok"]) == [2]


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs PyTorch's own results")
def test_pytorchs_own_results(tmp_path):
    files = sorted(SAMPLES.iterdir())
    runs = import_files(str(tmp_path), files, "2020-01-01", None, None, "eager")
    rows = api.results(tmp_path)
    for file in files:
        text = file.read_text()
        times = text.count("Execution Time (us)") or len(text.splitlines()) - 1
        assert (rows["file"] == file.name).sum() == times
    assert [Path(run.file).name for run in runs].count("cat_two_runs.log") == 2
    mixed = rows[rows["file"] == "jit_and_caffe2.log"]
    assert set(zip(mixed["framework"], mixed["mode"], strict=True)) == {
        ("caffe2", "eager"),
        ("pytorch", "jit"),
    }


@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("neg_n8_npu", "npu"),
        ("neg_n8_hpu_dtypetorch.int8_bwd1", "hpu"),
        ("neg_n8_devicefoo", "foo"),
        ("neg_n8_spyre_bwdall", "unknown"),
        ("neg_n8_bwdall", "cpu"),
        ("neg_n8_modesum_cpu", "cpu"),
    ],
)
def test_a_vendors_device_is_never_taken_for_the_cpu(file, name, device):
    [run] = read_runs(file(f"{HEAD}PyTorch,neg,{name},short,False,1.5\n"), "eager")
    assert run.readings[0].device == device


@pytest.mark.parametrize("newline", ["\n", " "])
def test_a_tag_and_an_operator_may_have_spaces(file, newline):
    log = LOG.replace("short", "very small").replace("PyTorch: cat", "PyTorch: my cat")
    [run] = read_runs(file(log.replace("\n", newline)), "eager")
    assert [(r.tag, r.operator) for r in run.readings] == [
        ("very small", op) for op in ("my cat", "add")
    ]


def test_observer_lines_are_read(file):
    line = 'PyTorchObserver {"type": "%s", "metric": "latency", "unit": "ms", "value": "%s"}\n'
    log = (
        "# Benchmarking PyTorch: neg\n"
        + line % ("neg_n8_cpu", 0.002)
        + line % ("neg_n8_cpu", 0.004)
    )
    log += "# Benchmarking PyTorch: add\n" + line % ("PyTorch_add_M1_cpu_bwd1_JIT", 1)
    [run] = read_runs(file(log), "eager")
    assert [(r.operator, r.name, r.direction, r.mode, r.times_us) for r in run.readings] == [
        ("neg", "neg_n8_cpu", "forward", "eager", [2, 4]),
        ("add", "add_M1_cpu_bwd1", "backward", "jit", [1000]),
    ]
    with pytest.raises(UsageError, match="line 5: an Observer line needs"):
        read_runs(file(log[:-9]), "eager")
