"""Implements `benchmark_runner.main()`, which times the declared cases in this process."""

from __future__ import annotations

import functools
import os
import statistics
import sys
import time
from argparse import Namespace
from collections import Counter
from typing import Any

import torch

from opbench_probe.base.streams import forgiving_streams
from opbench_probe.registering.registry import CONFIGS
from opbench_probe.runtime.devices import device_model
from opbench_probe.runtime.failures import Unsupported, failure_in_words
from opbench_probe.script import flags, outputs
from opbench_probe.script.choosing import Chosen, choose
from opbench_probe.timing import sampling
from opbench_probe.timing.timer_choice import best_timer, block_size, timer_named
from opbench_probe.workloads import cases

_BLOCK_NS = 1e6
_MOST_BLOCKS, _FEWEST_BLOCKS = 25, 3
_BUDGET_S = 0.5  # After this long, a slow case stops as soon as it has `_FEWEST_BLOCKS`.
has_run = False


@forgiving_streams()
def main() -> None:
    """Time the cases declared so far. Exits with 2 on bad usage, and with 3 if a case failed."""
    global has_run
    has_run, parser = True, flags.make_parser()
    args = flags.parse(parser)
    listing = args.list_tests or args.list_ops
    tag = None if args.test_name else args.tag_filter or "short"
    try:
        chosen = choose(args, tag if args.tag_filter or not listing else None)
        if not listing:
            outputs.check_writable(args)
    except (ValueError, OSError) as error:
        parser.error(str(error))

    print(outputs.header(tag))
    if listing:
        here = [case for case in chosen if device_model(case.config.device) is not None]
        names = [c.name for c in here] if args.list_tests else dict.fromkeys(c.op for c in here)
        title = "List of tests:" if args.list_tests else "List of Operators to run:"
        print(*(f"# {line}" for line in (title, *names)), sep="\n")
    elif not _time_all(chosen, args):
        sys.exit(3)


def _time_all(chosen: list[Chosen], args: Namespace) -> bool:
    """Time the cases, print and save their results, and say whether none of them failed."""
    _set_threads(args.omp_num_threads, args.mkl_num_threads)
    results, skipped = [], Counter[str]()
    try:
        for case in chosen:
            try:
                results.append(_time(case, args))
                print(outputs.block(results[-1], args.report_aibench), flush=True)
            except Unsupported as reason:
                skipped[str(reason)] += 1
            except Exception as error:
                _tell(f"{case.name} failed: {failure_in_words(error, case.config.file)}")
    finally:
        outputs.write_files(results, args)
    for why, count in skipped.items():
        _tell(f"Skipped {count} of the cases: {why}")
    if CONFIGS and not chosen:
        _tell("No case passes the filters")
    return len(results) + sum(skipped.values()) == len(chosen)


def _set_threads(omp: int | None, mkl: int | None) -> None:
    """Set the thread counts in the environment and in torch.

    Torch has one count for both libraries, and does not read the variables again after its import.
    """
    for name, count in ("OMP_NUM_THREADS", omp), ("MKL_NUM_THREADS", mkl):
        if count:
            os.environ[name] = str(count)
    if threads := omp or mkl:
        torch.set_num_threads(threads)


def _time(case: Chosen, args: Namespace) -> outputs.Timed:
    config = case.config
    if device_model(config.device) is None:
        raise Unsupported(f"no {config.device} device")
    mode = args.mode if config.framework == "pytorch" else "eager"
    work = cases.build(config, case.grad_input, mode, clocked=True)
    if work.compile_s:
        _tell(f"{case.name} took {work.compile_s:.3f} s to compile")
    timer = timer_named(best_timer(work), work.device)
    run = functools.partial(timer, work)
    if (args.warmup_iterations or 0) > 1:  # Building the case has made the first call.
        run(args.warmup_iterations - 1)
    calls = args.iterations
    if calls is None or args.warmup_iterations is None:
        size = block_size(timer, work, _BLOCK_NS)
        calls = calls or size.calls

    memory: Any = getattr(torch, work.device.partition(":")[0], None)
    if counted := hasattr(memory, "max_memory_allocated"):
        memory.reset_peak_memory_stats()
    runs_us = [_one_run_us(run, calls, args) for _ in range(args.num_runs or 1)]
    peak_kb = memory.max_memory_allocated() / 1024 if counted else 0.0
    traffic_bytes = getattr(work.benchmark, "get_memory_traffic_bytes", lambda: None)()
    return outputs.Timed(case, mode, runs_us, peak_kb, traffic_bytes)


def _one_run_us(run: sampling.Run, calls: int, args: Namespace) -> float:
    started, blocks_ns = time.monotonic(), []
    while True:
        blocks_ns.append(run(calls).time_ns)
        spent_s = time.monotonic() - started
        enough = len(blocks_ns) >= (_FEWEST_BLOCKS if spent_s > _BUDGET_S else _MOST_BLOCKS)
        if (enough or args.iterations) and spent_s > args.min_time_per_test:
            return statistics.median(blocks_ns) / calls / 1e3


def _tell(text: str) -> None:
    print(f"# {text}", file=sys.stderr)
