"""Prints and writes a script's results in the formats of PyTorch's operator_benchmark."""

from __future__ import annotations

import csv
import json
import platform
import statistics
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opbench_probe.base.choices import FRAMEWORKS, MODES
from opbench_probe.base.spreadsheets import without_formulas
from opbench_probe.runtime.devices import device_model
from opbench_probe.script.choosing import Chosen

_RULE = "# " + "-" * 40
_COLUMNS = [
    *("Benchmarking Framework", "Benchmarking Module Name", "Case Name", "tag", "run_backward"),
    *("Execution Time", "Peak Memory (KB)", "Memory Bandwidth (GB/s)"),
]


@dataclass(frozen=True)
class Timed:
    case: Chosen
    mode: str
    runs_us: list[float]
    peak_kb: float
    traffic_bytes: int | None

    @property
    def time_us(self) -> float:
        return statistics.median(self.runs_us)

    @property
    def gb_per_s(self) -> float | None:
        return self.traffic_bytes / self.time_us / 1e3 if self.traffic_bytes else None

    @property
    def backward(self) -> bool:
        return self.case.config.direction == "backward"

    @property
    def input_config(self) -> str:
        params = self.case.config.params.items()
        return ", ".join(f"{key}: {value}" for key, value in params).replace("'", "")


def header(tag: str | None) -> str:
    return f"{_RULE}\n# PyTorch/Caffe2 Operator Micro-benchmarks\n{_RULE}\n# Tag : {tag}\n"


def block(timed: Timed, aibench: bool) -> str:
    config, mode = timed.case.config, MODES[timed.mode]
    framework = FRAMEWORKS[config.framework]
    lines = [f"# Benchmarking {framework}: {timed.case.op}"]
    if aibench:
        metric = {"type": f"{framework}_{timed.case.name}_{mode}", "metric": "latency"}
        records = (metric | {"unit": "ms", "value": str(us / 1e3)} for us in timed.runs_us)
        return "\n".join([*lines, *(f"PyTorchObserver {json.dumps(r)}" for r in records)])
    if config.framework == "pytorch":
        lines.append(f"# Mode: {mode}")
    lines += [f"# Name: {timed.case.name}", f"# Input: {timed.input_config}"]
    times = [f"{config.direction.title()} Execution Time (us) : {us:.3f}" for us in timed.runs_us]
    if len(times) > 1:
        lines += [f"Run: {run}, {line}" for run, line in enumerate(times)]
    else:
        lines += [*times, f"Peak Memory (KB) : {timed.peak_kb}"]
        if timed.gb_per_s:
            lines.append(f"Memory Bandwidth (GB/s) : {timed.gb_per_s:.2f}")
    return "\n".join([*lines, ""])


def check_writable(args: Namespace) -> None:
    """Create any missing output file, so that a bad path raises OSError before any timing."""
    for path in filter(None, [args.output_csv, args.output_json, args.output_json_for_dashboard]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()


def write_files(results: list[Timed], args: Namespace) -> None:
    _add_to_csv(args.output_csv, results)
    if args.output_json:
        args.output_json.write_text(json.dumps([_record(timed) for timed in results]))
    records = [r for timed in results for r in _dashboard_records(timed, args.benchmark_name)]
    args.output_json_for_dashboard.write_text(json.dumps(records, indent=2))


def _add_to_csv(path: Path, results: list[Timed]) -> None:
    earlier = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    with path.open("a", newline="", encoding="utf-8") as file:
        # A file that an older operator_benchmark created has fewer columns, so rows are cut to fit.
        width = len(earlier.partition("\n")[0].split(",")) if "Case Name" in earlier else None
        if earlier and not earlier.endswith("\n"):
            file.write("\n")
        rows = [_row(timed)[:width] for timed in results]
        csv.writer(file, lineterminator="\n").writerows(rows if width else [_COLUMNS, *rows])


def _row(timed: Timed) -> list[str]:
    config = timed.case.config
    name = f"{timed.case.name}_BACKWARD" if timed.backward else timed.case.name
    texts = [FRAMEWORKS[config.framework], timed.case.op, name, config.tag, str(timed.backward)]
    numbers = (timed.time_us, timed.peak_kb, timed.gb_per_s)
    return [
        *map(without_formulas, texts),
        *("" if number is None else f"{number:.6f}" for number in numbers),
    ]


def _record(timed: Timed) -> dict[str, Any]:
    record = {
        "test_name": timed.case.name,
        "input_config": timed.input_config,
        "runtime": MODES[timed.mode],
        "run": timed.case.config.direction.title(),
        "latency": round(timed.time_us, 3),
        "latency unit": "us",
        "peak memory": timed.peak_kb,
        "memory unit": "KB",
        "memory bandwidth": timed.gb_per_s,
        "memory bandwidth unit": "GB/s",
    }
    # "mode" is the name that older versions of operator_benchmark gave to "runtime".
    return {"mode": MODES[timed.mode], **timed.case.config.params, **record}


def _dashboard_records(timed: Timed, benchmark_name: str) -> list[dict[str, Any]]:
    params, operator = timed.case.config.params, {"operator_name": timed.case.name.split("_")[0]}
    device = params.get("device", "unknown")
    benchmark = {
        "name": benchmark_name,
        "mode": "training" if timed.backward else "inference",
        "dtype": params.get("dtype", "float").removeprefix("torch."),
        "extra_info": {
            "input_config": timed.input_config,
            "device": device,
            "arch": _architecture(timed.case.config.device),
            "use_compile": {"eager": False, "compile": True}.get(timed.mode),
            **operator,
        },
    }
    model = {"name": timed.case.name, "type": "micro-benchmark", "origins": ["pytorch"]}
    metrics = [
        ("latency", "us", round(timed.time_us, 3)),
        ("peak memory", "KB", timed.peak_kb),
        ("memory bandwidth", "GB/s", timed.gb_per_s),
    ]
    return [
        {
            "benchmark": benchmark,
            "model": {**model, "extra_info": operator},
            "metric": {"name": name, "unit": unit, "benchmark_values": [v], "target_value": None},
        }
        for name, unit, v in metrics
        if v is not None
    ]


def _architecture(device: str) -> str:
    return device_model(device) or platform.processor() or platform.machine()
