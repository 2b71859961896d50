"""Compares the summed times of a traced step's operators with the time of the step itself.

python benchmarks/traced_step.py [--steps bert-training ...] [--processes N]

It needs Hugging Face's `transformers`, and downloads nothing: the weights are random. A probe
loads this file as the suite that times the whole steps.
"""

import argparse
import importlib
import runpy
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import opbench
import operator_benchmark as op_bench
from opbench_probe.messages.timing import Build, TimeBlock, WarmUp
from opbench_probe.messages.wire import Address
from opbench_probe.registering.registry import CONFIGS
from opbench_tasks.base.cases import Selection
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave

STEPS = ["resnet-inference", "resnet-training", "bert-inference", "bert-training"]
STEP_TIMINGS = 7  # Spread among the cases, since the machine's speed drifts.


def make_step(name: str) -> Callable[[], None]:
    hf = importlib.import_module("transformers")
    optimizer: torch.optim.Optimizer
    if name.startswith("resnet"):
        model = hf.ResNetForImageClassification(hf.ResNetConfig())
        batch = torch.randn(2, 3, 224, 224)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    else:
        model = hf.BertForSequenceClassification(hf.BertConfig())
        batch = torch.randint(model.config.vocab_size, (2, 128))
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    labels = torch.tensor([0, 1])

    def infer() -> None:
        with torch.inference_mode():
            model(batch)

    def train() -> None:
        model(batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    model.train(name.endswith("training"))
    return train if model.training else infer


class Step(op_bench.TorchBenchmarkBase):
    def init(self, name: str) -> None:
        self.step = make_step(name)  # In a closure, the weights are not restored after each call.

    def forward(self) -> None:
        self.step()


op_bench.generate_pt_test(op_bench.cross_product_configs(name=STEPS, tags=["short"]), Step)


def record(name: str, trace: Path) -> None:
    step = make_step(name)
    step()  # The first one also makes the optimizer's state.
    with opbench.trace(trace):
        step()


def compare(name: str, trace: Path, processes: int) -> bool:
    """Prints a row of the table, and returns whether the whole step was replayed."""
    missing = [f"{n} × {op}" for n, op, _ in runpy.run_path(str(trace))["NOT_REPLAYED"]]
    counts = {c.config_id: c.op_func.calls_per_step for c in CONFIGS if c.file == str(trace)}
    whole = next(c for c in CONFIGS if c.values.get("name") == name)
    timing = Timing(processes=processes, timeout_s=600)
    estimate_ms, steps_ms = 0.0, []
    with open_wave([Target()], timing) as wave, open_wave([Target()], timing) as step_wave:
        cases = discover(wave, Selection(suite=(str(trace),))).cases
        probe = step_wave.probe(whole.file)
        probe.ask(Build(Address(whole.file, whole.config_id)))
        probe.ask(WarmUp("host", timing.block_ms))
        for share in range(STEP_TIMINGS):
            steps_ms.append(probe.ask(TimeBlock("host", 0, 1)).time_ns / 1e6)
            for case in cases[share::STEP_TIMINGS]:
                (result,) = wave.measure(case)
                if result.samples_us:
                    median_us = statistics.median(map(statistics.median, result.samples_us))
                    estimate_ms += counts[case.config_id] * median_us / 1e3
                else:
                    missing.append(f"{case.case_name} ({result.error})")
    step_ms = statistics.median(steps_ms)
    print(
        f"| {name} | {sum(counts.values())} | {len(cases)} | {estimate_ms:.0f} "
        f"| {step_ms:.0f} ({min(steps_ms):.0f}–{max(steps_ms):.0f}) "
        f"| {estimate_ms / step_ms:.2f} | {', '.join(missing) or 'none'} |",
        flush=True,
    )
    return not missing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--processes", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(1)  # As in the probes: torch's choice of kernels depends on it.
    print("| step | calls | cases | sum, ms | step, ms (range) | sum / step | not replayed |")
    print("|---|---|---|---|---|---|---|")
    whole = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.steps:
            trace = Path(scratch, f"{name}.py").resolve()
            record(name, trace)
            whole.append(compare(name, trace, args.processes))
    return not all(whole)


if __name__ == "__main__":
    sys.exit(main())
