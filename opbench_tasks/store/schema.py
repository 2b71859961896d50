"""The columns of the store's tables. The manual's reference says what each one means."""

import pyarrow as pa

TABLE_FORMAT = 1  # The version of a table's Parquet files. It is separate from the store's format.
FORMAT_KEY = b"opbench.format"

_FORMAT: dict[bytes | str, bytes | str] = {FORMAT_KEY: str(TABLE_FORMAT).encode()}
_TEXT = pa.string()


def _required(name: str, type: pa.DataType = _TEXT) -> "pa.Field[pa.DataType]":
    return pa.field(name, type, nullable=False)


def _optional(name: str, type: pa.DataType = _TEXT) -> "pa.Field[pa.DataType]":
    return pa.field(name, type)


RESULTS = pa.schema(
    [
        # The run
        _required("run_id"),
        _required("started_at", pa.timestamp("us", "UTC")),
        _required("track"),
        _required("pool"),
        _required("target"),
        # The case
        _required("case_id"),
        _required("case_name"),
        _required("op"),
        _required("device"),
        _required("direction"),
        _required("framework"),
        _required("mode"),
        _required("threads", pa.int32()),
        _required("tag"),
        _required("params", pa.map_(_TEXT, _TEXT)),
        _required("file"),
        _required("benchmark_version"),
        _optional("inputs"),
        _optional("calls_per_step", pa.int64()),
        # The outcome and the times
        _required("status"),
        _optional("error"),
        _optional("median_us", pa.float64()),
        _optional("iqr_us", pa.float64()),
        _optional("process_sd_us", pa.float64()),
        _optional("launch_us", pa.float64()),
        _optional("control_us", pa.float64()),
        _optional("samples_us", pa.list_(pa.list_(pa.float64()))),
        _required("duration_s", pa.float64()),
        _optional("compile_s", pa.float64()),
        # The work, the memory and the outputs of a call
        _optional("bytes_moved", pa.int64()),
        _optional("flops", pa.int64()),
        _optional("gb_per_s", pa.float64()),
        _optional("gflop_per_s", pa.float64()),
        _optional("limit_gb_per_s", pa.float64()),
        _optional("limit_gflop_per_s", pa.float64()),
        _optional("limit_percent", pa.float64()),
        _optional("bound"),
        _optional("peak_bytes", pa.int64()),
        _optional("outputs"),
        _optional("output_nans", pa.int64()),
        _optional("output_checksum", pa.float64()),
        # The method
        _required("method_version"),
        _required("allocator"),
        _optional("timer"),
        _optional("calls_per_block", pa.int64()),
        _optional("warmup_calls", pa.int64()),
        _optional("restored", pa.bool_()),
        _required("pinned_cores", pa.list_(pa.int32())),
        _optional("l2_cache"),
        _optional("tf32"),
        _optional("dropped_rounds", pa.int32()),
        # The build
        _required("build_id"),
        _required("torch_version"),
        _optional("torch_commit"),
        _optional("torch_date", pa.date32()),
        _required("versions", pa.map_(_TEXT, _TEXT)),
        _optional("blas"),
        _optional("openmp"),
        _optional("instruction_set"),
        _optional("accelerator_runtime"),
        _optional("cudnn_version"),
        _optional("python_version"),
        # The machine
        _required("testbed"),
        _optional("cpu_model"),
        _optional("cpu_cores", pa.int32()),
        _optional("architecture"),
        _optional("accelerator"),
        _optional("host"),
        _optional("kernel"),
        _optional("driver"),
        _optional("cpu_mhz", pa.float64()),
        _optional("gpu_mhz", pa.float64()),
    ],
    metadata=_FORMAT,
)

# Results are in one series if they agree in these columns, and in case, track and inputs.
FACETS = ["testbed", "threads", "method_version", "allocator", "benchmark_version", "l2_cache"]

# The columns of the results that are copied into the index: enough to find and plot a series.
INDEXED = (
    *("run_id", "started_at", "track", "pool", "target", "status", "median_us", "process_sd_us"),
    *("case_id", "case_name", "op", "device", "direction", "mode", "inputs", *FACETS),
    *("build_id", "torch_version", "versions"),
)
INDEX = pa.schema([field for field in RESULTS if field.name in INDEXED])

_TIMES = pa.list_(pa.float64())

COMPARISONS = pa.schema(
    [
        *map(RESULTS.field, ["run_id", "started_at", "track", "pool", "case_id", "case_name"]),
        *map(RESULTS.field, ["op", "device", "direction", "threads", "testbed"]),
        *map(RESULTS.field, ["build_id", "torch_version"]),
        _optional("mode"),
        _required("role"),
        _optional("baseline_build_id"),
        _optional("baseline_torch_version"),
        _optional("baseline_build"),
        _required("verdict"),
        _optional("reason"),
        *(_optional(name, pa.float64()) for name in ["ratio", "ratio_low", "ratio_high"]),
        _optional("p_value", pa.float64()),
        _required("threshold_percent", pa.float64()),
        _optional("bias_percent", pa.float64()),
        _optional("baseline_us", pa.float64()),
        _optional("candidate_us", pa.float64()),
        *map(_optional, ["output_check", "output_change", "memory_change"]),
        _optional("baseline_peak_bytes", pa.int64()),
        _optional("candidate_peak_bytes", pa.int64()),
        _optional("explanation", pa.list_(_TEXT)),
        _optional("script"),
        _required("waves", pa.int32()),
        _required("wave_ids", pa.list_(_TEXT)),
        _required("baseline_processes_us", pa.list_(_TIMES)),
        _required("candidate_processes_us", pa.list_(_TIMES)),
    ],
    metadata=_FORMAT,
)

# Never add a column to RESULTS, COMPARISONS or CALLS. pandas and DuckDB take the schema of the
# first file, and Polars refuses files that differ.
CALLS = pa.schema(
    [
        *map(RESULTS.field, ["run_id", "pool", "case_id", "case_name", "direction"]),
        _optional("first_call_us", pa.float64()),
        _optional("mean_us", pa.float64()),
        _optional("shared_cores", pa.bool_()),
    ],
    metadata=_FORMAT,
)

_COMPARISON_FIELDS = [
    *map(RESULTS.field, ["run_id", "pool", "case_id", "case_name", "direction"]),
    *map(COMPARISONS.field, ["role", "baseline_build_id"]),
    _optional("baseline_key"),
]
METRICS = pa.schema(
    [
        *_COMPARISON_FIELDS,
        _required("metric"),
        _required("decides", pa.bool_()),
        _required("verdict"),
        *map(_optional, ["reason_code", "case_reason_code"]),
        *map(COMPARISONS.field, ["ratio", "ratio_low", "ratio_high", "p_value"]),
        _optional("threshold_percent", pa.float64()),
        *map(COMPARISONS.field, ["baseline_us", "candidate_us"]),
        _optional("baseline_fastest_us", pa.float64()),
    ],
    metadata=_FORMAT,
)
# Leads (possible causes of a change) that a resumed run found after the comparison was stored.
LEAD_COLUMNS = ("explanation", "script")
LEADS = pa.schema([*_COMPARISON_FIELDS, *map(COMPARISONS.field, LEAD_COLUMNS)], metadata=_FORMAT)
TABLES = {
    "results": RESULTS,
    "comparisons": COMPARISONS,
    "calls": CALLS,
    "metrics": METRICS,
    "leads": LEADS,
}
BY_BATCH = ("results", "calls")  # Workers upload these per batch, and the others per shard.

# The fields of `opbench_tasks.track.series.Series`. Its `series_key` is stored as `lineage`.
SERIES = pa.schema(
    [
        *map(_required, ["series_id", "lineage", "case_id", "run_id", "status"]),
        *map(_required, ["good", "good_run", "origin", "origin_run"]),
        _required("worked", pa.bool_()),
        *map(RESULTS.field, ["inputs", "median_us", "control_us"]),
        _required("processes_us", _TIMES),
        *map(
            _required,
            ["case_name", "op", "device", "direction", "mode", "pool", "testbed", "build"],
        ),
        RESULTS.field("threads"),
        *map(_optional, ["paired_run", "origin_kept_run", "benchmark_version", "file_digest"]),
        *(_optional(name, pa.float64()) for name in ["worked_us", "launch_us", "usual_us"]),
        *(_optional(name, pa.float64()) for name in ["usual_launch_us", "usual_control_us"]),
        *map(_optional, ["usual_build", "usual_run"]),
    ]
)

# The input from which `trends/` estimates levels, with one row per result that has a time.
PAIRS = pa.schema(
    [
        *map(_optional, ["line", "run_id", "track", "pool", "case_id", "case_name", "op"]),
        *map(_optional, ["device", "direction", "mode", "testbed", "inputs", "host", "method"]),
        *map(_optional, ["benchmark_version", "build_id", "build_key", "build"]),
        _optional("threads", pa.int32()),
        _optional("median_us", pa.float32()),
        _optional("peak_bytes", pa.int64()),
        # These lists have one entry per comparison of the result.
        _optional("baseline_keys", pa.list_(_TEXT)),
        _optional("log_ratios", pa.list_(pa.float32())),
        _optional("errors", pa.list_(pa.float32())),
    ]
)
