"""Runs a benchmark file as a script: in this process, with operator_benchmark's console output."""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch

from opbench_probe import build, naming, sampling, workload
from opbench_probe.choices import DEVICES, split_names, unknown
from opbench_probe.failures import Unsupported, explain
from opbench_probe.registry import CONFIGS, Config
from opbench_probe.timers import timer_for

_BLOCK_NS = 1e6
_BLOCKS = 25
_RULE = "# " + "-" * 40


def main() -> None:
    """Time the cases declared so far. Exits with 2 on bad usage, and with 3 if a case failed."""
    parser = _parser()
    args = parser.parse_args()
    if args.omp_num_threads:
        torch.set_num_threads(args.omp_num_threads)
    try:
        chosen = _choose(args)
    except ValueError as error:
        parser.error(str(error))

    print(f"{_RULE}\n# PyTorch/Caffe2 Operator Micro-benchmarks\n{_RULE}")
    print(f"# Tag : {args.tag_filter}\n")
    skipped: Counter[str] = Counter()
    failed = False
    for config, op, grad_input, name in chosen:
        try:
            if build.device_model(config.device) is None:
                raise Unsupported(f"no {config.device} device")
            time_us = _time_us(workload.build(config, grad_input), args)
        except Unsupported as reason:
            skipped[str(reason)] += 1
        except Exception as error:
            failed = True
            print(f"# {name} failed: {explain(error, config.file)}", file=sys.stderr)
        else:
            inputs = ", ".join(f"{key}: {value}" for key, value in config.params.items())
            print(f"# Benchmarking PyTorch: {op}\n# Mode: Eager\n# Name: {name}")
            print("# Input: " + inputs.replace("'", ""))
            print(f"{config.direction.title()} Execution Time (us) : {time_us:.3f}\n", flush=True)
    for why, count in skipped.items():
        print(f"# Skipped {count} of the cases: {why}", file=sys.stderr)
    if failed:
        sys.exit(3)


def _choose(args: argparse.Namespace) -> list[tuple[Config, str, int, str]]:
    if not CONFIGS:
        raise ValueError("no benchmark is declared: call generate_pt_test before main")
    tags = {"all"} | {config.tag for config in CONFIGS}
    if args.tag_filter not in tags:
        raise ValueError(unknown("tag", args.tag_filter, tags))
    devices = {*DEVICES, *(config.device for config in CONFIGS)}
    if args.device and args.device not in devices:
        raise ValueError(unknown("device", args.device, devices))
    numbers = [
        number
        for number, config in enumerate(CONFIGS)
        if args.tag_filter in ("all", config.tag)
        and args.device in (None, config.device)
        and not (args.forward_only and config.direction == "backward")
    ]
    # In a child, so that the stand-in tensors stay out of whatever cache an `init` fills.
    with ProcessPoolExecutor(1, get_context("fork"), torch.set_num_threads, (1,)) as child:
        named = list(zip((CONFIGS[n] for n in numbers), child.map(_name_cases, numbers)))
    operators = {cases["op"] for _, cases in named}
    for op in args.operators or ():
        if op not in operators:
            raise ValueError(unknown("operator", op, operators))
    return [
        (config, cases["op"], grad_input, name)
        for config, cases in named
        if cases["op"] in (args.operators or operators)
        for grad_input, name in enumerate(cases["names"])
    ]


def _name_cases(number: int) -> dict[str, Any]:
    config = CONFIGS[number]
    try:
        return naming.name_cases(config)
    except Exception:  # Timing the case will meet the same failure, and report it.
        return naming.name_cases(config, config.op_name or config.benchmark.__name__)


def _time_us(work: workload.Workload, args: argparse.Namespace) -> float:
    run = functools.partial(timer_for(work.device), work)
    warm = sampling.warm_up(run, _BLOCK_NS)
    if args.warmup_iterations > 0:
        run(args.warmup_iterations)
    calls: int = args.iterations or sampling.calls_per_block(warm.call_ns, _BLOCK_NS)
    blocks = 1 if args.iterations else _BLOCKS
    return statistics.median(run(calls).time_ns for _ in range(blocks)) / calls / 1e3


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Time this file's benchmarks.")

    def both(name: str) -> tuple[str, str]:
        return f"--{name}", f"--{name.replace('-', '_')}"

    parser.add_argument(*both("tag-filter"), default="short", help="a tag, or all")
    parser.add_argument("--operators", type=split_names, help="names, separated by commas")
    parser.add_argument("--device", help="cpu, cuda, xpu or mps")
    parser.add_argument(*both("forward-only"), action="store_true", help="leave out backward")
    parser.add_argument("--iterations", type=_positive, help="time one block of so many calls")
    parser.add_argument(*both("warmup-iterations"), type=int, default=0, help="extra warm-up calls")
    parser.add_argument(*both("omp-num-threads"), type=_positive, help="torch's thread count")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
