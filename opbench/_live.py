"""`opbench.rank`, `opbench.time` and `opbench.compare`, which import their dependencies late."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opbench._options import DEFAULT_FAIL_ON
from opbench._results import Compared, Ranked
from opbench_tasks.base.errors import UsageError

if TYPE_CHECKING:
    import torch

Call = Callable[[], object]
Names = str | Sequence[str] | None
PathArgument = str | PathLike[str]


def rank(
    variants: Mapping[str, Call],
    *,
    tolerance: float | Mapping[str, float] | None = None,
    threshold: float | None = None,
    threads: int = 1,
    device: "str | torch.device | None" = None,
) -> Ranked:
    """Time callables side by side in this process, and check their results against the first.

    `tolerance` is the largest allowed norm of the error, divided by the norm of the reference's
    result. It is one number, or a dict by variant. `threshold` is the smallest difference in time
    that counts, in percent. `device` is needed only if a call uses a device that holds neither its
    inputs nor its result.
    """
    from opbench_probe.functions.declaring import named_variants

    if not isinstance(variants, Mapping):
        raise UsageError('opbench.rank takes a dict, such as {"torch": f, "mine": g}')
    try:
        calls = named_variants(variants)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error) if variants else "opbench.rank needs a variant") from None
    return _rank("rank", calls, sys._getframe(1).f_globals, tolerance, threshold, threads, device)


def time(call: Call, *, threads: int = 1, device: "str | torch.device | None" = None) -> Ranked:
    """Time one callable in this process. The keywords are those of `rank`."""
    if not callable(call):
        raise UsageError("opbench.time takes a callable, such as `lambda: torch.sin(x)`")
    name = str(getattr(call, "__name__", "<lambda>")).replace("<lambda>", "the call")
    return _rank("time", {name: call}, sys._getframe(1).f_globals, None, None, threads, device)


def compare(
    baseline: PathArgument,
    candidate: PathArgument,
    *,
    tag: str | None = None,
    operators: Names = None,
    device: Names = None,
    mode: Names = None,
    suite: PathArgument | Sequence[PathArgument] | None = None,
    exclude: Names = None,
    case: Names = None,
    config: PathArgument | None = None,
    threshold: float | None = None,
    tolerance: float | None = None,
    fail_on: str | Sequence[str] = DEFAULT_FAIL_ON,
    comment: bool = False,
) -> Compared:
    """Compare two targets as the command `opbench compare` does. The keywords are its flags."""
    from opbench._cases import run_comparison
    from opbench._formats import findings_of
    from opbench._options import findings_named

    wanted = findings_named(fail_on if isinstance(fail_on, str) else ",".join(fail_on))
    compared = run_comparison(
        fspath(baseline),
        fspath(candidate),
        {"tag": tag, "operators": operators, "device": device, "mode": mode}
        | {"suite": _listed(suite), "exclude": _listed(exclude)},
        {"threshold_percent": threshold, "tolerance": tolerance},
        _listed(case),
        None if config is None else Path(config),
        comment,
        wanted,
    )
    if compared.interrupted:
        raise KeyboardInterrupt
    compared.require_a_timed_case()
    return Compared(compared, passed=not findings_of(compared) & wanted)


def _listed(value: PathArgument | Sequence[PathArgument] | None) -> list[str] | None:
    if value is None:
        return None
    return [fspath(value)] if isinstance(value, str | PathLike) else [fspath(one) for one in value]


def _rank(
    name: str,
    calls: Mapping[str, Call],
    callers_globals: dict[str, Any],
    tolerance: float | Mapping[str, float] | None,
    threshold: float | None,
    threads: int,
    given_device: object,
) -> Ranked:
    import torch

    from opbench_probe.base.choices import unknown
    from opbench_probe.base.tolerances import require_valid
    from opbench_probe.live.bench import Misuse, live_bench
    from opbench_probe.runtime.devices import device_model
    from opbench_tasks.compare.ranked import ranked_rows
    from opbench_tasks.compare.ranking import Ranking, rank_in_this_process
    from opbench_tasks.compare.rules import Rules
    from opbench_tasks.measure.own_process import OwnProcess
    from opbench_tasks.measure.testbed import describe_machine

    device = None if given_device is None else str(given_device)
    try:
        require_valid(tolerance)
        rules = Rules() if threshold is None else Rules(threshold_percent=threshold)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    for variant in {*map(str, tolerance)} - {*calls} if isinstance(tolerance, Mapping) else ():
        raise UsageError(f"tolerance: {unknown('variant', variant, calls)}")
    if type(threads) is not int or threads < 1:
        raise UsageError(f"threads must be 1 or more, not {threads!r}")
    if device is not None and device_model(device) is None:
        raise UsageError(f"this machine has no device {device}")
    try:
        with live_bench(calls, callers_globals, threads, device, tolerance) as bench:
            wave, reference = OwnProcess(bench.answer), next(iter(calls))
            contests = [rank_in_this_process(name, [*calls], "forward", wave, rules)]
            if reference in bench.errors:
                raise bench.errors[reference]
            if reference in bench.with_backward:
                backward = bench.with_backward
                contests.append(rank_in_this_process(name, backward, "backward", wave, rules))
    except Misuse as misuse:
        raise UsageError(str(misuse)) from None
    rows = [
        replace(row, device=bench.devices.get(row.variant, "cpu").partition(":")[0])
        for row in ranked_rows(contests, has_modes=False, if_untimed="it was not timed")
    ]
    testbed = str(describe_machine(bench.device_models())["testbed"])
    return Ranked(Ranking(rows, torch.__version__, testbed, [], interrupted=False))
