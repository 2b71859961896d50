"""Runs every CUDA config of the built-in suite on fake CUDA tensors: `make test-cuda`.

It needs a CUDA build of torch, and no GPU. Each call must have a CUDA kernel, and no result may lie
on another device. Autograd's engine needs a driver, so a backward's calls are taken on the meta
device. What cannot run without its values runs on the CPU instead, and is counted apart.
"""

import functools
import logging
import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode

from opbench_probe.registering.instance import ready
from opbench_probe.runtime.tensors import bytes_of, tensors_in
from opbench_probe.suite_files import loading
from opbench_probe.workloads.backward import find_backward

_ANY_DEVICE = [f"Composite{kind}" for kind in ("ExplicitAutograd", "ImplicitAutograd")]
_ANY_DEVICE.append("CompositeExplicitAutogradNonFunctional")
_BY_LAYOUT = {torch.strided: "CUDA", torch.sparse_coo: "SparseCUDA"}
_L2_BYTES, _CARD_BYTES = 50e6, 16e9
_COPIES = 3  # Of its tensors: for restoring them, and for a graph's own results.


def key_of(tensor):
    return (
        "QuantizedCUDA" if tensor.is_quantized else _BY_LAYOUT.get(tensor.layout, "SparseCsrCUDA")
    )


class Calls(TorchDispatchMode):
    """Notes the calls that CUDA has no kernel for."""

    def __init__(self):
        super().__init__()
        self.lacking, self.count = set(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.namespace != "prim":
            self.count += 1
            keys = [*_ANY_DEVICE, *map(key_of, tensors_in((args, kwargs, result)))]
            has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
            if not any(map(has, keys)):
                self.lacking.add(func.name())
        return result


def run(config, device, calls, backward=False):
    """Return the inputs and the results."""
    fake = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    with fake if device == "cuda" else nullcontext():
        benchmark = ready(replace(config, values=config.values | {"device": device}))
        forward = functools.partial(benchmark.forward, *benchmark.inputs.values())
        if backward:
            forward = find_backward(benchmark, forward, []).call()
        with calls:
            return tensors_in(benchmark), tensors_in(forward())


def check(config):
    """Return how it was run, and its faults."""
    calls, faults, how = Calls(), [], "on fake CUDA tensors"
    is_large = config.values.get("size", "small") not in ("small", "medium", "large")
    try:
        inputs, results = run(replace(config, direction="forward"), "cuda", calls)
    except Exception as error:
        how = f"on the CPU, after {type(error).__name__}"
        smaller = config.values | ({"size": "medium"} if is_large else {})
        config = replace(config, values=smaller)
        run(config, "cpu", calls)
    else:
        if strays := {t.device.type for t in results if t.dim()} - {"cuda"}:
            faults.append(f"a result on {strays}")
        if is_large and not _L2_BYTES < bytes_of(inputs + results) < _CARD_BYTES / _COPIES:
            faults.append(f"{bytes_of(inputs + results):,} bytes")
    if config.direction == "backward":
        try:
            run(config, "meta", calls, backward=True)
        except Exception:
            smaller = config.values | ({"size": "medium"} if is_large else {})
            run(replace(config, values=smaller), "cpu", calls, backward=True)
    return how, [*faults, *(f"no CUDA kernel for {name}" for name in sorted(calls.lacking))]


def main():
    assert torch.version.cuda, "this needs a CUDA build of torch"
    warnings.simplefilter("ignore")
    torch.backends.mkldnn.enabled = False  # The CPU is to make the calls that any device would.
    logging.disable()  # Fake tensors log each error that they raise.
    files = sorted(Path(loading.ROOT, "opbench_suite").glob("**/[!_]*.py"))
    configs = [c for file in files for c in loading.load(str(file.relative_to(loading.ROOT)))]
    tally, failed, tags = Counter(), 0, sys.argv[1:] or ["quick", "short", "long"]
    for config in configs:
        if (config.device, config.framework) == ("cuda", "pytorch") and config.tag in tags:
            try:
                how, faults = check(config)
            except Exception as error:
                is_excused = config.benchmark._is_unsupported(config.values, error)
                how, faults = (
                    "lacking a kernel for the CPU too",
                    [] if is_excused else [repr(error)[:200]],
                )
            tally[how] += 1
            if faults:
                failed += 1
                print(
                    config.op_name or config.benchmark.__name__,
                    config.params,
                    config.direction,
                    *faults,
                )
    print(f"torch {torch.__version__}: {failed} of {tally.total()} configs have a fault")
    print(*(f"{number} ran {how}" for how, number in tally.most_common()), sep="\n")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
