"""Lets each pool add the cases that a file declares only on machines with its hardware.

A pool's first shard, its scout, lists the cases again on its worker.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from opbench_probe.messages.describing import ListDevices
from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.verdicts import Urgency
from opbench_tasks.discovery.discover import declared_beyond
from opbench_tasks.discovery.suite import BUILT_IN, suite_files
from opbench_tasks.measure.wave import Wave
from opbench_tasks.pipeline.sharding import make_shards
from opbench_tasks.settings.model import ANY_ACCELERATOR, Pool
from opbench_tasks.store.records import Batch, CoverageGap, Plan, Shard

_ASKS_FOR_HARDWARE = re.compile(
    r"is_available\(|device_count\(|torch\.accelerator|@(opbench\.)?benchmark\b|\btriton\b"
)
_ADDED_BATCHES = 1_000_000  # Each scout numbers its added batches from a multiple of this.


def pools_to_ask(
    files: Sequence[str], declared_devices: set[str], pools: Mapping[str, Pool], wanted: Selection
) -> list[str]:
    """Name the pools on whose workers the suite may declare more cases than it does here."""
    text = "\n".join(Path(file).read_text(errors="replace") for file in files)
    text = re.sub(r"#.*", "", text)
    named = set(re.findall(r"\w+", text))
    asks = _ASKS_FOR_HARDWARE.search(text)
    asked = []
    for name, pool in pools.items():
        devices = {d for d in wanted.devices or pool.devices if d != "cpu" and pool.takes(d)}
        is_added = _has_built_in(wanted) and devices - {"cuda", ANY_ACCELERATOR}
        if devices and (asks or is_added or (devices & named) - declared_devices):
            asked.append(name)
    return asked


def with_scouts(
    shards: list[Shard], asked: Sequence[str], has_files: bool, pools: Mapping[str, Pool]
) -> tuple[list[Shard], list[int]]:
    """Give each `asked` pool a shard, even an empty one. Return all shards, and the scouts.

    The built-in suite has nothing to add on a pool of CPUs or of CUDA cards.
    """
    idle = [pool for pool in asked if all(shard.pool != pool for shard in shards)]
    empty = [Shard(number=n, pool=pool, batches=[]) for n, pool in enumerate(idle, len(shards))]
    firsts = {shard.pool: shard.number for shard in reversed([*shards, *empty])}
    others = {name for name, pool in pools.items() if {*pool.devices} - {"cpu", "cuda"}}
    return [*shards, *empty], sorted(n for pool, n in firsts.items() if has_files or pool in others)


def _has_built_in(selection: Selection) -> bool:
    return not selection.suite or BUILT_IN in selection.suite


def scout(
    plan: Plan, number: int, devices: Sequence[str], wave: Wave
) -> tuple[list[Batch], list[CoverageGap]]:
    """Return the batches that this worker adds for the pool's `devices`, and the import errors."""
    planned = (b for shard in plan.shards for b in shard.batches if b.number < _ADDED_BATCHES)
    known = {case.config_id for batch in planned for case in batch.cases}
    # A case without a device in its config counts as the CPU's, wherever its tensors are.
    pool, cases, broken = Pool(devices=(*devices, "cpu")), list[Case](), list[BrokenFile]()
    if plan.files:
        cases, broken = declared_beyond(wave, plan.files, plan.selection, plan.declared, known)
    at_hand = wave.probe().ask(ListDevices()) if _has_built_in(plan.selection) else []
    if added := tuple(d for d in at_hand if d not in ("cpu", "cuda") and pool.takes(d)):
        found, _ = declared_beyond(
            wave, suite_files(Selection(exclude=plan.selection.exclude)), plan.selection, "", known
        )
        cases += [case for case in found if case.device in added]
    cases = [case for case in cases if pool.takes(case.device)]
    batches = [batch for shard in make_shards(cases, {"": pool}, {}) for batch in shard.batches]
    first = (number + 1) * _ADDED_BATCHES
    what, seen = "a file failed to import on a worker", {file.file for file in plan.broken_files}
    whys = [f"{plan.shards[number].pool}: {file}" for file in broken if file.file not in seen]
    return (
        [batch.model_copy(update={"number": first + batch.number}) for batch in batches],
        [CoverageGap(what=what, why=why, urgency=Urgency.ACT) for why in whys],
    )
