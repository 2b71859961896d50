import shutil
from pathlib import Path

import pytest

import opbench as api
from opbench_tasks.store.store import Store

# The stored columns of a row, and its dtype.
ROWS = [
    # The built-in suite names a dtype only where it is not the operator's usual one.
    ({"params": {"size": "small"}, "inputs": "2*float32[8,8]"}, "float32"),
    ({"params": {"size": "small"}, "inputs": "2*int32[8,8]"}, "int32"),
    ({"params": {"dtype": "torch.bfloat16"}, "inputs": None}, "bfloat16"),
    ({"inputs": "int64[4096];bool[4096];float32[8,8]"}, "float32"),
    ({"inputs": "", "outputs": "float32[8,8]"}, "float32"),
    ({"inputs": "float32[16];quint8[2,16,8,8]"}, "quint8"),
    ({"file": "opbench_suite/fft.py", "inputs": "complex64[8,8]"}, "float32"),
    # operator_benchmark's files
    ({"params": {"dtype": "torch.quint4x2"}, "inputs": "float32[8]"}, "quint4x2"),
    ({"params": {"dtype_two": "torch.float32", "dtype_one": "torch.int32"}}, "int32"),
    ({"params": {"index_dtype": "torch.int32"}, "inputs": "int32[9];float16[3]"}, "float16"),
    ({"params": {"dtype": "<class 'numpy.uint8'>"}}, "uint8"),
    # Users' functions and traces
    ({"params": {"dtype": "bf16"}, "inputs": "bfloat16[8]"}, "bfloat16"),
    ({"inputs": "float64[];2*float32[64];bfloat16[32,64]"}, "bfloat16"),
    ({"inputs": "float16[8];float32[8]"}, "float16"),
    ({"inputs": "2*float8_e4m3fn[64,64];float32[]"}, "float8_e4m3fn"),
    ({"inputs": "int64[3];float16[nested]"}, "float16"),
    ({"inputs": "complex64[8,8]"}, "complex64"),
    # Imported from a CSV file
    ({"case_name": "add_M1_cpu_dtype_onetorch.int32_dtype_twotorch.float32"}, "int32"),
    ({"case_name": "clip_ranges_M1_dtypeint32_bwd1"}, "int32"),
    ({"case_name": "mm_dtypetorch.float8_e5m2_cpu"}, "float8_e5m2"),
    ({"case_name": "int8_mm_M1_cpu", "inputs": None}, None),
]


def listed(frame):
    return [dtype if isinstance(dtype, str) else None for dtype in frame["dtype"]]


def test_both_readers_derive_the_dtype(tmp_path, add_run):
    store = Store(str(tmp_path))
    run_id = add_run(store, {"a": 1})
    [base] = store.read_results(run_id)
    rows = [base | row | {"case_id": f"{number:02}"} for number, (row, _) in enumerate(ROWS)]
    store.write_results(run_id, 0, rows)
    expected = [dtype for _, dtype in ROWS]
    assert listed(api.results(tmp_path).sort_values("case_id")) == expected
    assert listed(api.query("select dtype from results order by case_id", tmp_path)) == expected
    chosen = api.results(tmp_path, columns=["dtype", "mean_us", "case_id"])
    assert list(chosen.columns) == ["dtype", "mean_us", "case_id"]
    assert listed(chosen.sort_values("case_id")) == expected


@pytest.mark.parametrize(
    ("format", "expected"), [(1, ["float32"] * 7 + [None] * 2), (2, [None] * 6)]
)
def test_stores_of_both_formats_have_it(tmp_path, format, expected):
    """Two rows of the first store have failed, and the second store's cases have no tensor."""
    store = shutil.copytree(Path(__file__).parents[2] / f"stores/format-{format}", tmp_path / "s")
    assert listed(api.results(store, columns="dtype").sort_values("dtype")) == expected
    assert listed(api.query("select dtype from results order by dtype", store)) == expected
