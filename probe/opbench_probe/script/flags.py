"""Parses the command-line flags of operator_benchmark's runner."""

from __future__ import annotations

import argparse
import difflib
import math
import re
import sys
from pathlib import Path

from opbench_probe.base.choices import FRAMEWORKS, split_names, unknown

_YES, _NO = ("yes", "true", "t", "y", "1"), ("no", "false", "f", "n", "0")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [flags]",
        description="Time this file's benchmarks. Flags may be abbreviated, or use _ for -.",
    )
    add = parser.add_argument

    def switch(flag: str, help: str) -> None:
        add(flag, type=_boolean, nargs="?", const=True, default=False, metavar="BOOL", help=help)

    add("--tag-filter", type=_text, help="the tag to run, or all (default: short)")
    add("--operators", "--operator", type=_names, help="operator names, separated by commas")
    add("--operator-range", type=_initials, help="operators' first letters, such as a-c,x")
    add("--test-name", type=_text, help="run only the case with this name, whatever its tag")
    add("--device", type=_text, help="such as cpu or cuda; cases without a device always run")
    add("--framework", type=_frameworks, help="PyTorch, Caffe2, or both with a comma")
    switch("--forward-only", "skip the backward cases")
    add("--list-ops", action="store_true", help="list the operators, and time nothing")
    add("--list-tests", action="store_true", help="list the cases, and time nothing")
    add("--iterations", type=_count, help="time a single block of this many calls")
    add("--num-runs", type=_count, help="time each case this many times")
    add("--min-time-per-test", type=_seconds, default=0, help="minimum seconds for each run")
    add("--warmup-iterations", type=_calls, help="untimed calls before the first block")
    add("--omp-num-threads", type=_count, help="torch's thread count")
    add("--mkl-num-threads", type=_count, help="MKL's thread count")
    switch("--use-jit", "compile with TorchScript")
    switch("--use-compile", "compile with torch.compile")
    switch("--report-aibench", "print the results in AIBench's format")
    add(
        "--output-csv",
        type=Path,
        default="benchmark_logs",
        help="a CSV file to append results to (default: %(default)s)",
    )
    add("--output-json", type=Path, help="a JSON file to write, with one record per case")
    dashboard = "a JSON file to write for PyTorch's dashboard (default: %(default)s)"
    add("--output-json-for-dashboard", type=Path, default="benchmark-results.json", help=dashboard)
    add("--benchmark-name", default="PyTorch operator benchmark", help="the name on that dashboard")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse `sys.argv`, and exit with an error for a flag that looks like a misspelling of ours.

    Other unknown flags are ignored, since they may be meant for the benchmark file or its launcher.
    """
    # Normalise `_` to `-`. If both spellings were declared, every abbreviation would be ambiguous.
    words = [re.sub(r"^--[\w-]+", lambda m: m[0].replace("_", "-"), word) for word in sys.argv[1:]]
    args, others = parser.parse_known_args(words)
    flags = [f"--{name.replace('_', '-')}" for name in vars(args)]
    for flag in (word.partition("=")[0] for word in others):
        if meant := difflib.get_close_matches(flag, flags, n=1, cutoff=0.85):
            parser.error(unknown("flag", flag, meant))
    if others:
        print(f"# Ignored: {' '.join(others)}", file=sys.stderr)
    if args.use_jit and args.use_compile:
        parser.error("--use-jit and --use-compile cannot be used together")
    args.mode = "jit" if args.use_jit else "compile" if args.use_compile else "eager"
    return args


def _text(text: str) -> str | None:
    """Return the text, or None for "None", which operator_benchmark's launchers pass for unset."""
    return None if text == "None" else text


def _names(text: str) -> list[str]:
    return split_names(_text(text) or "")


def _frameworks(text: str) -> list[str]:
    for name in _names(text):
        if name.lower() not in FRAMEWORKS:
            raise argparse.ArgumentTypeError(unknown("framework", name, FRAMEWORKS.values()))
    return [name.lower() for name in _names(text)]


def _initials(text: str) -> set[str]:
    letters: set[str] = set()
    for part in _names(text):
        first, last = ord(part[0].lower()[0]), ord(part[-1].lower()[0])
        if not re.fullmatch(r"\w(-\w)?", part) or first > last:
            raise argparse.ArgumentTypeError(f"{part!r} is not a letter or a range such as a-c")
        letters.update(map(chr, range(first, last + 1)))
    return letters


def _boolean(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in _YES


def _calls(text: str) -> int | None:
    """Parse a count. operator_benchmark's launchers pass -1 for unset, which gives None."""
    if not (text.isdecimal() or text == "-1"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return None if text == "-1" else int(text)


def _count(text: str) -> int | None:
    return _calls(text) or None


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text) or math.isinf(float(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)
