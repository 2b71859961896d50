"""The public names. One may be added to public-surface.txt, and none changed or removed."""

import inspect
from pathlib import Path

import typer

import benchmark_caffe2
import opbench
import operator_benchmark
from opbench._cli import app
from opbench_flows.bisection import bisect
from opbench_flows.pipeline import full, shard
from opbench_flows.upkeep import compact, watch
from opbench_tasks.settings.destinations import KINDS
from opbench_tasks.settings.model import keys_near
from opbench_tasks.store.schema import TABLES
from opbench_tasks.tools.analysis.records import ALERTS, RUNS


def commands(command, name):
    words = [p.opts[0] if p.opts[0].startswith("-") else p.name.upper() for p in command.params]
    yield f"command {name}", words
    for own, sub in getattr(command, "commands", {}).items():
        yield from commands(sub, f"{name} {own}")


def surface():
    yield from commands(typer.main.get_command(app), "opbench")
    for module in opbench, operator_benchmark, benchmark_caffe2:
        for name in module.__all__:
            value = getattr(module, name)
            arguments = inspect.signature(value).parameters if inspect.isfunction(value) else ()
            yield f"python {module.__name__}.{name}", arguments
    for flow in full, shard, bisect, watch, compact:  # A deployment holds its flow's path.
        yield (
            f"flow {flow.name} {flow.fn.__module__}.{flow.fn.__name__}",
            flow.parameters.properties,
        )
    yield "settings", keys_near(())
    for kind, destination in KINDS.items():
        yield f"destination {kind}", destination.model_fields
    for name, schema in (TABLES | {"runs": RUNS, "alerts": ALERTS}).items():
        yield f"table {name}", schema.names


def test_the_public_names_are_those_on_record():
    recorded = Path(__file__).with_name("public-surface.txt").read_text().splitlines()
    assert [" ".join([f"{what}:", *names]) for what, names in surface()] == recorded
