"""Parses operator_benchmark's console output.

The output may have been pasted among prose, prefixed with timestamps, or joined into one line.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import Any

from opbench_tasks.tools.importing.readings import MICROSECONDS, Reading, UnclearInput, shown

_TIME_LABEL = r"(?:Forward|Backward)\s+Execution\s+Time\s+\("
# A value runs to the end of its line or, if lines were joined, to the next label or timestamp.
_NEXT = r"\#|Mode:|Name:|Benchmarking\ |\w+Observer\ |\S*\d\d:\d\d|\S*\d{4}[-/]\d\d"
_WORDS = rf"\S+(?:\ (?!{_NEXT})\S+)*"
_OBSERVED = re.compile(r"(?:(PyTorch|Caffe2)_)?(.+?)(?:_(Eager|JIT|Compile))?")
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_STAMP = re.compile(r"(?<!\d)(20\d\d)[-/](\d\d)[-/](\d\d)[T ]\d\d:\d\d")
_TOKEN = re.compile(
    rf"""\#\ ?Tag\ ?:\ ?(?P<tag>{_WORDS})
    | Benchmarking\ (?P<framework>PyTorch|Caffe2):\ (?P<op>{_WORDS})
    | (?:PyTorch|Caffe2)Observer\ (?P<observed>\{{.*?(?:\}}|$))
    | Mode:\ (?P<mode>Eager|JIT|Compile)\b
    | (?P<hash>\#\ ?)?Name:\ (?P<name>\S+)
    | Input:(?P<input>.*?)(?=(?:Run:\ \d+,\ )?{_TIME_LABEL}|$)
    | (?:Run:\ (?P<run>\d+),\ )?(?P<direction>Forward|Backward)\ Execution\ Time
      \ \((?P<unit>\w+)\)\ ?:\ ?(?P<time>[-+\w.,]*)""",
    re.VERBOSE,
)


def read_log(text: str) -> list[Reading]:
    readings: list[Reading] = []
    section: dict[str, Any] = {"section": 0}
    block: dict[str, Any] = {}
    for number, token in _tokens(text):
        if "name" in block and (token["tag"] or token["op"] or (token["name"] and token["hash"])):
            raise _without_time(block)
        if token["tag"]:
            tag = None if token["tag"] in ("all", "None") else token["tag"]
            section = {"section": section["section"] + 1, "tag": tag}
        elif token["op"]:  # If no name follows, the case crashed and is ignored.
            block = {"framework": token["framework"].lower(), "op": token["op"], "line": number}
        elif token["observed"]:
            _add_observer_line(readings, number, token, section | block)
        elif token["mode"]:
            block["mode"] = token["mode"].lower()
        elif token["name"] and (token["hash"] or (block and "name" not in block)):
            block |= {"name": token["name"], "line": number}
        elif token["input"] and "name" in block:
            block["input_config"] = token["input"].strip()
        elif token["direction"] and (block or token["run"] or not _is_prose(token)):
            time_us = _time_us(number, token)
            if "name" in block:
                block |= {"direction": token["direction"].lower(), "day": _day(token)}
                readings.append(Reading(**section, **block, times_us=[time_us]))
            elif readings and token["run"] == str(len(readings[-1].times_us)):
                readings[-1].times_us.append(time_us)
            else:
                raise UnclearInput(number, "this time has no '# Name:' line before it")
            block = {}
    if "name" in block:
        raise _without_time(block)
    # operator_benchmark prints three decimals, so a last time with fewer has been cut off.
    if readings and re.search(r"\(us\) : \d+(\.\d?\d?)?\Z", text[-50:]):
        raise UnclearInput(text.count("\n") + 1, "the log ends in the middle of a time")
    return readings


def _add_observer_line(
    readings: list[Reading], number: int, token: re.Match[str], known: dict[str, Any]
) -> None:
    """Add the reading from a line that `--report-aibench` printed.

    Such a line gives no direction, so that is taken from the case's name.
    """
    try:
        record = json.loads(token["observed"])
        if record["metric"] != "latency":
            return
        named = _OBSERVED.fullmatch(record["type"])
        time_us = float(record["value"]) * MICROSECONDS[record["unit"]]
    except (ValueError, KeyError, TypeError):
        named = None
    if not named:
        raise UnclearInput(number, "an Observer line needs a type, a metric, a unit and a value")
    found: dict[str, Any] = {
        "name": named[2],
        "mode": named[3] and named[3].lower(),
        "day": _day(token),
    }
    found["direction"] = "backward" if re.search(r"_bwd(all|\d+)$", named[2]) else "forward"
    found |= {"framework": named[1].lower()} if named[1] else {}
    found["line"] = known.get("line", number)
    reading = Reading(**known | found, times_us=[time_us])
    if readings and (readings[-1].line, readings[-1].name) == (reading.line, reading.name):
        readings[-1].times_us.append(time_us)  # It is a further run of the same case.
    else:
        readings.append(reading)


def _tokens(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    for number, line in enumerate(_COLOUR.sub("", text).split("\n"), 1):
        for token in _TOKEN.finditer(" ".join(line.split())):
            yield number, token


def _is_prose(token: re.Match[str]) -> bool:
    """Return whether the time is quoted in a sentence. In real output it ends its line."""
    return token.end() < len(token.string) or not token["time"][-1:].isdigit()


def _without_time(block: dict[str, Any]) -> UnclearInput:
    return UnclearInput(
        block["line"], f"{shown(block['name'])} has no time: the log may be cut short"
    )


def _time_us(number: int, token: re.Match[str]) -> float:
    text = token["time"].rstrip(".,")
    if token["unit"] not in ("us", "µs"):
        raise UnclearInput(number, f"the time is in {shown(token['unit'])}, but must be in us")
    if re.fullmatch(r"\d+(\.\d+)?", text) and float(text):
        return float(text)
    raise UnclearInput(number, f"{shown(text)} is not a time such as 12.345")


def _day(token: re.Match[str]) -> date | None:
    if stamp := _STAMP.search(token.string, 0, min(token.start(), 200)):
        with suppress(ValueError):
            return date(*map(int, stamp.groups()))
    return None
