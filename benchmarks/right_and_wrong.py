"""How often the check of outputs calls a right kernel wrong, and how many wrong ones it catches.

python -m benchmarks.right_and_wrong [--tuning] [--compiled N] [--draw N] [--keep FOLDER]

The operators are those of the built-in suite's tables at their medium size, in float32, bfloat16
and float16, forward and backward. The check was tuned on a fifth of them, which --tuning takes;
without it, the others are taken.
Right variants are torch's decompositions, its references, and for N cases `torch.compile`.
Each case also gets two planted faults, which count if they change its float64 result by over 3
epsilons. --draw chooses other faults and compiled cases. With --keep, what
the folder already holds is not checked again.

The aims: at most 0.3% of the right variants are called wrong, and 99.5% of the faults are caught.
"""

import argparse
import functools
import importlib
import json
import pkgutil
import random
import subprocess
import sys
import tempfile
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
from torch.utils._pytree import tree_map_only

import opbench_suite
from benchmarks._kernels import FAULTS, RIGHT, Call, planted, tensors_of
from opbench_probe.checking.variants import check_variant
from opbench_probe.functions.declaring import declare
from opbench_probe.registering import registry
from opbench_probe.workloads import cases
from opbench_suite._inputs import Inputs
from opbench_suite._table import HALVES, resolve

ROOT = Path(__file__).parents[1]
DTYPES = torch.float32, torch.bfloat16, torch.float16
Row = dict[str, Any]


def operators(is_tuning: bool) -> dict[str, Any]:
    for module in pkgutil.iter_modules(opbench_suite.__path__):
        if not module.name.startswith("_") and not module.ispkg:
            importlib.import_module(f"opbench_suite.{module.name}")
    rows = {c.op_name or "": c.op_func for c in registry.CONFIGS if getattr(c.op_func, "key", "")}
    return {
        name: row
        for name, row in rows.items()
        if (zlib.crc32(name.encode()) % 5 == 0) == is_tuning and not name.endswith("_")
    }


def operands(row: Any, dtype: torch.dtype, is_backward: bool) -> tuple[Any, list[Any]]:
    inputs = Inputs("medium", row.sides, dtype, "contiguous", "cpu", is_backward, row.distinct)
    arguments = list(row.arguments(inputs))
    options = arguments.pop() if isinstance(arguments[-1], dict) else {}
    return functools.partial(resolve(row.path), **options), arguments


def results(call: Call, arguments: list[Any]) -> list[torch.Tensor]:
    """Return its outputs and gradients, from the same random numbers each time."""
    torch.manual_seed(0)
    outputs = tensors_of(call())
    leaves = [t for t in tensors_of(arguments) if t.requires_grad]
    ends, gradients = [t for t in outputs if t.requires_grad], [*map(torch.zeros_like, leaves)]
    if ends and leaves:
        seeds = [(torch.rand(t.shape) + 0.5).to(t.dtype) for t in ends]
        gradients = [*torch.autograd.grad(ends, leaves, seeds, materialize_grads=True)]
    return [t.detach().to_dense() for t in (*outputs, *gradients)]


def is_a_fault(fault: str, row: Any, dtype: torch.dtype, is_backward: bool) -> bool:
    def widened(tensor: torch.Tensor) -> torch.Tensor:
        wide = tensor.detach().double() if tensor.is_floating_point() else tensor
        return wide.requires_grad_(tensor.requires_grad)

    (operator, now), (_, earlier) = (operands(row, dtype, is_backward) for _ in range(2))
    now, earlier = tree_map_only(torch.Tensor, widened, (now, earlier))
    state, _ = torch.get_rng_state(), operator(*now)
    if not torch.equal(state, torch.get_rng_state()):  # It has no exact result.
        return False
    exact = results(lambda: operator(*now), now)
    spoilt = results(planted(fault, operator, now, dtype, earlier), now)
    pairs = [(a.to(torch.cdouble), b.to(torch.cdouble)) for a, b in zip(spoilt, exact, strict=True)]
    least = 3 * torch.finfo(dtype).eps
    changes = (((a - b).nan_to_num(1e9).norm(), b.norm()) for a, b in pairs if b.isfinite().all())
    return fault == "unwritten part" or any(error > least * size for error, size in changes)


def variant_of(name: str, row: Any, dtype: torch.dtype, operator: Any, arguments: Any) -> Any:
    if name in RIGHT:
        return RIGHT[name](operator, arguments)
    return planted(name, operator, arguments, dtype, arguments)


def agreement(config: registry.Config) -> Row:
    try:
        work = cases.build(replace(config, variant="own"))
    except Exception as error:  # The command would say that it fails, which is as bad.
        return {"check": "differs", "words": f"it fails: {error}"}
    own = check_variant(work, replace(config, variant="own"), reference="eager")
    assert own
    return {"check": own.output_check, "words": own.words}


def judged(name: str, row: Any, dtype: torch.dtype, is_backward: bool) -> Row | None:
    """Return None if torch has no such variant of the case, or cannot run it."""

    def benchmark() -> dict[str, Call]:
        operator, arguments = operands(row, dtype, is_backward)
        own = variant_of(name, row, dtype, operator, arguments)
        return {"eager": lambda: operator(*arguments), "own": own}

    has_one_answer = row.one_answer and not (row.distinct and dtype in HALVES)
    try:
        torch.manual_seed(1)
        if name not in RIGHT and not (has_one_answer and is_a_fault(name, row, dtype, is_backward)):
            return None
        operator, arguments = operands(row, dtype, is_backward)
        if not (own := variant_of(name, row, dtype, operator, arguments)):
            return None
        now, was = (results(call, arguments) for call in (own, lambda: operator(*arguments)))
        if ends := [t for t in tensors_of(own()) if t.requires_grad]:  # Some references fail here.
            torch.autograd.backward(ends, [*map(torch.ones_like, ends)], retain_graph=True)
        # A variant whose result needs no gradient has only a forward case.
        has_backward = is_backward and any(t.requires_grad for t in tensors_of(own()))
        if name in RIGHT and is_backward and not has_backward:
            return None
    except Exception:
        return None
    declare(benchmark, {"opbench_check_values": has_one_answer})
    forward, backward = registry.CONFIGS[-2:]
    peers: dict[str, Callable[..., object]] = {
        "assert_close": functools.partial(torch.testing.assert_close, equal_nan=True),
        "allclose": _assert_allclose,
    }
    verdicts = {
        peer: "differs" if _raises(test, now, was) else "same" for peer, test in peers.items()
    }
    config = replace(backward if has_backward else forward, config_id=f"{row.path} {dtype}")
    return agreement(config) | verdicts


def _assert_allclose(now: list[torch.Tensor], was: list[torch.Tensor]) -> None:
    assert all(torch.allclose(a, b, 1e-2, 1e-2, True) for a, b in zip(now, was, strict=True))


def _raises(test: Callable[..., object], *arguments: object) -> bool:
    with suppress(Exception):
        test(*arguments)
        return False
    return True


def variants(given: argparse.Namespace) -> Iterator[tuple[str, str, Any, torch.dtype, bool]]:
    every = [
        (name, row, dtype, is_backward)
        for name, row in operators(given.tuning).items()
        for dtype in DTYPES
        if dtype in row.dtypes
        for is_backward in ([False, True] if row.backward else [False])
    ]
    draw = random.Random(given.draw)
    to_compile = {*draw.sample(range(len(every)), given.compiled)}
    for number, case in enumerate(every):
        faults = draw.sample([f for f in FAULTS if case[-1] or "gradient" not in f], 2)
        for variant in (
            "decomposed",
            "refs",
            *faults,
            *(["compiled"] if number in to_compile else []),
        ):
            yield variant, *case


def work(file: Path, given: argparse.Namespace) -> None:
    """Add a line for each variant. One that ends its process is left out."""
    torch.set_num_threads(1)
    torch._functorch.config.donated_buffer = False  # Or a compiled backward could run only once.
    warnings.simplefilter("ignore")
    done = {json.loads(line)["key"] for line in file.read_text().splitlines()}
    for variant, name, row, dtype, is_backward in variants(given):
        key = f"{name} {dtype} {'backward' if is_backward else 'forward'}: {variant}"
        if key not in done:
            with file.open("a") as lines:
                print(json.dumps({"key": key}), file=lines, flush=True)
                if found := judged(variant, row, dtype, is_backward):
                    print(json.dumps({"key": key, "variant": variant, **found}), file=lines)
            if variant == "compiled":
                torch._dynamo.reset()
                torch._dynamo.utils.counters.clear()


def rows_of(file: Path, flags: list[str]) -> dict[str, Row]:
    file.touch()
    command = [sys.executable, "-m", "benchmarks.right_and_wrong", *flags, f"--work={file}"]
    while (status := subprocess.run(command, cwd=ROOT, check=False).returncode) < 0:
        print(f"signal {-status} at {file.read_text().splitlines()[-1]}")
    assert not status
    rows = map(json.loads, file.read_text().splitlines())
    return {row["key"]: row for row in rows if "check" in row}


def report(own: dict[str, Row]) -> bool:
    shares = []
    for is_right in True, False:
        rows = [row for row in own.values() if (row["variant"] in RIGHT) == is_right]
        print(f"\n{len(rows)} {'right' if is_right else 'wrong'}:", end=" ")
        print(
            dict(Counter(row["variant"] for row in rows)), dict(Counter(r["check"] for r in rows))
        )
        verdicts = {
            name: [row[name] for row in rows] for name in ("check", "assert_close", "allclose")
        }
        for name, said in verdicts.items():
            print(f"  {name}: {said.count('differs')} of {len(said)} called wrong")
        for row in rows:
            if (row["check"] == "differs") == is_right or row["check"] == "unchecked":
                print(f"    {row['key']}: {row['check']}: {row['words']}")
        shares.append(verdicts["check"].count("differs") / len(rows))
    print(f"\nright, called wrong: {shares[0]:.2%} (0.3%); wrong, caught: {shares[1]:.2%} (99.5%)")
    return shares[0] <= 0.003 and shares[1] >= 0.995


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "--keep", "--work":
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--compiled", type=int, default=100)
    parser.add_argument("--draw", type=int, default=0)
    given = parser.parse_args()
    if given.work:
        work(given.work, given)
        return 0
    with tempfile.TemporaryDirectory() as temporary:
        (folder := given.keep or Path(temporary)).mkdir(exist_ok=True)
        own = rows_of(folder / "own.jsonl", sys.argv[1:])
    return 0 if report(own) else 1


if __name__ == "__main__":
    sys.exit(main())
