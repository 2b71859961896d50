"""Sets the traces that come from torch's profiler against a recording of the same step.

python benchmarks/profiled_step.py [--steps distilbert-inference ...]

It needs Hugging Face's `transformers`, and downloads nothing: the weights are random.

The aim is that 95% of the calls are equal.
"""

import argparse
import ast
import importlib
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
from torch.profiler import ExecutionTraceObserver, profile

from opbench_probe.tracing.literals import tagged
from opbench_probe.tracing.profiled_calls import ProfiledCalls
from opbench_probe.tracing.profiles import outermost_events
from opbench_probe.tracing.recorder import Recorder

STEPS = ["resnet-inference", "resnet-training", "distilbert-inference", "distilbert-training"]


def make_step(name: str) -> Callable[[], None]:
    hf = importlib.import_module("transformers")
    if name.startswith("resnet"):
        model, batch = hf.ResNetForImageClassification(hf.ResNetConfig()), torch.rand(2, 3, 64, 64)
    else:
        model = hf.DistilBertForSequenceClassification(hf.DistilBertConfig())
        batch = torch.randint(1000, (2, 32))
    optimizer, labels = torch.optim.AdamW(model.parameters(), lr=1e-6), torch.tensor([0, 1])

    def infer() -> None:
        with torch.no_grad():
            model(batch)

    def train() -> None:
        model(batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return train if model.train(name.endswith("training")).training else infer


def with_their_tensors(calls: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
    """No profile has the number in `x + 1`, so only the operators and their tensors must agree."""
    tensors = ((op, tagged([*ast.literal_eval(text)], "tensor")) for op, text in calls.elements())
    return Counter((op, repr([*own])) for op, own in tensors)


def by_operator(calls: Counter[tuple[str, str]]) -> dict[str, int]:
    return dict(Counter(op for op, _ in calls.elements()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    is_missed = False
    for name in parser.parse_args().steps:
        (step := make_step(name))()
        with Recorder() as recorder:
            step()
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "profile.json.gz"), Path(folder, "execution.json")
            observer = ExecutionTraceObserver().register_callback(str(files[1]))
            with profile(record_shapes=True, execution_trace_observer=observer) as profiled:
                step()
            profiled.export_chrome_trace(str(files[0]))
            for file in files:
                found = with_their_tensors(ProfiledCalls(outermost_events(file)).calls)
                recorded = with_their_tensors(recorder.calls)
                equal = (found & recorded).total()
                print(f"{name}, {file.name}: {equal} of {recorded.total()} calls are equal")
                for words, own in ("lacks", recorded - found), ("adds", found - recorded):
                    print(f"  it {words} {by_operator(own)}\n" * bool(own), end="")
                is_missed |= equal < 0.95 * max(recorded.total(), found.total())
    return is_missed


if __name__ == "__main__":
    sys.exit(main())
