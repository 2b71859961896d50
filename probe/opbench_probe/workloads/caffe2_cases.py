"""Makes a Caffe2 case ready to time, as a net with one operator that is created only once."""

from __future__ import annotations

import functools
from typing import Any

from opbench_probe.importing import caffe2_modules
from opbench_probe.registering.instance import ready
from opbench_probe.registering.registry import Config
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.tensors import describe_inputs
from opbench_probe.runtime.workload import Workload

_NET = "opbench"


def build(config: Config) -> Workload:
    real, core, workspace, protos = caffe2_modules.load()
    if not real:
        raise Unsupported(caffe2_modules.MISSING)
    workspace.ResetWorkspace()
    benchmark = ready(config)
    with core.DeviceScope(benchmark.dev):
        op = _operator(benchmark, "forward", protos)
        if config.direction == "backward":
            workspace.RunOperatorOnce(op)  # A gradient operator may read the forward's outputs.
            op = _operator(benchmark, "backward", protos)
    blobs = {name: workspace.FetchBlob(name) for name in op.input}
    overwritten = {name: blobs[name] for name in op.output if name in blobs}
    workspace.CreateNet(protos.NetDef(name=_NET, op=[op]))

    def loop(calls: int) -> None:
        workspace.C.run_net(_NET, calls, False)

    def restore() -> None:
        for name, values in overwritten.items():
            workspace.FeedBlob(name, values, benchmark.dev)

    loop(1)
    return Workload(
        functools.partial(workspace.C.run_net, _NET, 1, False),
        restore if overwritten else None,
        "cpu",  # Running a net waits for the GPU, so the CPU's timer is right for any device.
        describe_inputs(blob for blob in blobs.values() if hasattr(blob, "shape")),
        benchmark,
        loop=loop,
    )


def _operator(benchmark: Any, method: str, protos: Any) -> Any:
    op = getattr(benchmark, method)()
    if not isinstance(op, protos.OperatorDef):
        raise TypeError(f"{method} must return one operator, as made by core.CreateOperator")
    return op
