"""Deals a run's cases out to pools, shards and batches."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping

from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import UsageError
from opbench_tasks.settings.model import Pool
from opbench_tasks.store.records import Batch, Shard, duration_key

# A shard is long compared with its start-up, but short enough to leave work for a late worker.
_SHARD_S = 900
_MOST_CASES = 500  # A batch is limited, so that workers can share one large operator.
_FIRST_GUESS_S = 0.3


def make_shards(
    cases: list[Case],
    pools: Mapping[str, Pool],
    durations_s: Mapping[str, float],
    workers: Mapping[str, int] | None = None,
) -> list[Shard]:
    """Split the cases of each pool's devices into shards that should take equally long.

    `workers` is the number of workers in each pool. If it is None, one machine runs everything, so
    each device's cases go only to the first pool that takes the device.
    """
    groups: dict[tuple[str, str, str], list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.op, case.device, case.mode].append(case)
    batches: dict[str, list[Batch]] = {name: [] for name in pools}
    numbers = itertools.count()
    for (op, device, _), group in sorted(groups.items()):
        takers = [name for name, pool in pools.items() if device in pool.devices]
        takers = takers or [name for name, pool in pools.items() if pool.takes(device)]
        if not takers:
            raise UsageError(
                f"no pool takes the device {device!r} of {group[0].case_name}: "
                "add it to a pool's devices, or leave it out with --device"
            )
        for name in takers[:1] if workers is None else takers:
            batches[name] += [
                Batch(number=next(numbers), op=op, device=device, cases=group[n : n + _MOST_CASES])
                for n in range(0, len(group), _MOST_CASES)
            ]

    shards: list[Shard] = []
    for name, own in batches.items():
        costs_s = _costs_s(name, own, durations_s)
        fitting = math.ceil(sum(costs_s.values()) / _SHARD_S)
        count = 1 if workers is None else pools[name].shards or max(workers.get(name, 1), fitting)
        for share in _deal(own, costs_s, max(count, 1)):
            shards.append(Shard(number=len(shards), pool=name, batches=share))
    return shards


def _costs_s(pool: str, batches: list[Batch], durations_s: Mapping[str, float]) -> dict[int, float]:
    known = [durations_s.get(duration_key(pool, batch.cases[0])) for batch in batches]
    usual_s = statistics.median([*filter(None, known)] or [_FIRST_GUESS_S])
    return {b.number: len(b.cases) * (s or usual_s) for b, s in zip(batches, known, strict=True)}


def _deal(batches: list[Batch], costs_s: Mapping[int, float], count: int) -> Iterator[list[Batch]]:
    """Deal the batches, the longest first, each to the share that is shortest so far."""
    shares: list[list[Batch]] = [[] for _ in range(count)]
    loads_s = [0.0] * count
    for batch in sorted(batches, key=lambda batch: -costs_s[batch.number]):
        shortest = loads_s.index(min(loads_s))
        shares[shortest].append(batch)
        loads_s[shortest] += costs_s[batch.number]
    return (sorted(share, key=lambda batch: batch.number) for share in shares if share)
