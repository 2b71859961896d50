"""`opbench check-gpu`, which runs each step under a time limit, even if earlier ones failed."""

import logging
import platform
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from opbench_probe.base.protocol import METHOD_VERSION
from opbench_probe.messages.describing import DescribeBuild, ListDevices
from opbench_tasks.base.deadline import DeadlineReached, until
from opbench_tasks.base.errors import UsageError, in_words
from opbench_tasks.base.secrets import masked
from opbench_tasks.measure.cards import visible_cards
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.opening import open_target
from opbench_tasks.tools.doctor.checks import Check, CheckStatus
from opbench_tasks.tools.doctor.gpu_checks import GpuChecks, check_card

_TOTAL_S = 450  # For all steps together. Time that one leaves unused goes to the later ones.
_SEE_THE_REPORT = "the report has the details"


def check_gpu(
    target: Target, device: str | None, timing: Timing, report: dict[str, Any]
) -> Iterator[Check]:
    """Yield each check's result, and add its details to `report`.

    If `device` is None, the target's first accelerator is checked.
    """
    end_s = time.monotonic() + _TOTAL_S
    with ExitStack() as stack:
        stack.enter_context(reserve(timing, cuda=True))
        opened = stack.enter_context(open_target(target, Cache(), timing))
        device = device or next(iter(opened.ask(ListDevices())[1:]), "cuda")
        if not (model := opened.device_models([device]).get(device)):
            raise UsageError(f"target {target.name!r} has no {device} device")
        report |= {
            "device": device,
            "machine": describe_machine(model),
            "build": asdict(opened.ask(DescribeBuild(["triton"]))),
            "opbench": {"method": METHOD_VERSION, "python": platform.python_version()},
            "timing": asdict(timing),
            "cards": [vars(card.state()) for card in visible_cards()],
            "checks": [],
        }
        opened.wave.close()
        yield Check("card", CheckStatus.OK, f"{model}, torch {report['build']['torch_version']}")
        checks = GpuChecks(target, device, timing)
        steps: list[tuple[str, float, Callable[[], list[Check]]]] = [
            ("GPU", 3, lambda: _check_first_card(device)),
            *checks.steps(),
        ]
        for number, (name, _, step) in enumerate(steps):
            weights = [weight for _, weight, _ in steps[number:]]
            left_s = end_s - time.monotonic()
            # A step may exceed its share of the time, but must leave the later steps half of
            # theirs.
            limit_s = left_s * (1 - sum(weights[1:]) / sum(weights) / 2)
            yield from _attempt(name, step, checks, limit_s, report["checks"])


def _check_first_card(device: str) -> list[Check]:
    """Check that the card is idle. Only NVIDIA's cards can report that."""
    if device == "cuda" and (cards := visible_cards()):
        return [check_card(cards[0])]
    return []


def _attempt(
    name: str, step: Callable[[], list[Check]], checks: GpuChecks, limit_s: float, notes: list[Any]
) -> list[Check]:
    """Run one step and append its details to `notes`. An exception becomes a failed check."""
    started_s, checks.details, checks.end_s = time.monotonic(), [], time.monotonic() + 0.8 * limit_s
    note: dict[str, Any] = {"step": name}
    logging.getLogger("opbench").info("Checking: %s", name)
    try:
        with until(datetime.now(UTC) + timedelta(seconds=limit_s)):
            found = step()
    except Exception as error:
        is_late = isinstance(error, DeadlineReached)
        why = f"it took over {limit_s:.0f} s" if is_late else masked(in_words(error))
        found = [Check(name, CheckStatus.FAILED, why.splitlines()[-1], _SEE_THE_REPORT)]
        note["traceback"] = masked(traceback.format_exc())
    results = {"results": [*map(asdict, found)], "details": checks.details}
    notes.append(note | {"seconds": round(time.monotonic() - started_s, 1)} | results)
    return found
