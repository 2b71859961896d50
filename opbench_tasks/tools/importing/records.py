"""Parses the JSON that operator_benchmark writes for `--output-json` or PyTorch's dashboard."""

import json
import re
from collections.abc import Iterator
from typing import Any

from opbench_probe.base.choices import MODES
from opbench_tasks.tools.importing.readings import MICROSECONDS, Reading, UnclearInput, shown

_NOT_A_RECORD = "this is not a record of operator_benchmark"
_BETWEEN = re.compile(r"[\s,\[\]]*")
_DIRECTIONS = {"forward": "forward", "backward": "backward"}
_DIRECTIONS |= {"inference": "forward", "training": "backward"}


def read_json(text: str) -> list[Reading]:
    """Return the readings in the text's JSON, or none if it has no such JSON.

    The JSON may follow prose, and may be inside a Markdown code fence.
    """
    start = re.search(r'(?m)^[ \t]*(\[\s*)?\{\s*"', text)
    if not start or not re.search('"(test_name|benchmark_values)"', text):
        return []
    text = "\n" * text.count("\n", 0, start.start()) + text[start.start() :].replace("\n```", "\n")
    readings = []
    for line, record in _records(text):
        try:
            if "metric" not in record:
                readings.append(_plain(line, record))
            elif record["metric"]["name"] == "latency":
                readings.append(_for_dashboard(line, record))
        except KeyError as error:
            cause = f"{_NOT_A_RECORD}: {error} is a missing key or an unknown value"
            raise UnclearInput(line, cause[:200]) from None
        except (TypeError, AttributeError, OverflowError) as error:
            raise UnclearInput(line, f"{_NOT_A_RECORD}: {error}") from None
    return readings


def _records(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each record with its line number, from JSON lists or from one record per line."""
    decoder, line, start, end, depth = json.JSONDecoder(), 1, 0, 0, 0
    while between := _BETWEEN.match(text, end):
        depth += between[0].count("[") - between[0].count("]")
        line, start = line + text.count("\n", start, between.end()), between.end()
        if start == len(text):
            break
        try:
            record, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise UnclearInput(getattr(error, "lineno", line), f"not valid JSON: {cause}") from None
        yield line, record
    if depth:
        raise UnclearInput(line, "the list does not end: the file may be cut short")


def _plain(line: int, record: dict[str, Any]) -> Reading:
    # Older files call the key "mode", and a config's own parameter `mode` overwrites it there.
    mode = str(record.get("runtime", record.get("mode"))).lower()
    return Reading(
        line=line,
        name=_text(line, record["test_name"]),
        direction=_DIRECTIONS[record["run"].lower()],
        mode=mode if mode in MODES else None,
        input_config=record.get("input_config", ""),
        times_us=[_time_us(line, record["latency"], record.get("latency unit", "us"))],
    )


def _for_dashboard(line: int, record: dict[str, Any]) -> Reading:
    metric, extra = record["metric"], record["benchmark"].get("extra_info") or {}
    modes = {True: "compile", False: "eager", None: "jit"}
    if not metric["benchmark_values"]:
        raise UnclearInput(line, "benchmark_values is empty")
    return Reading(
        line=line,
        name=_text(line, record["model"]["name"]),
        direction=_DIRECTIONS[record["benchmark"]["mode"]],
        mode=modes[extra["use_compile"]] if "use_compile" in extra else None,
        input_config=extra.get("input_config", ""),
        times_us=[_time_us(line, v, metric.get("unit", "us")) for v in metric["benchmark_values"]],
    )


def _text(line: int, name: object) -> str:
    if not isinstance(name, str):
        raise UnclearInput(line, f"the case's name {shown(name)} is not a string")
    return name.strip()


def _time_us(line: int, value: Any, unit: str) -> float:
    if type(value) not in (int, float):
        raise UnclearInput(line, f"the latency {shown(value)} is not a number")
    return float(value * MICROSECONDS[unit])
