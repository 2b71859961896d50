"""Deals a run's cases out to pools, shards and batches."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

from opbench_tasks.cases import Case
from opbench_tasks.errors import UsageError
from opbench_tasks.settings import Pool
from opbench_tasks.store.records import Batch, Shard


def make_shards(cases: list[Case], pools: Mapping[str, Pool]) -> list[Shard]:
    """A batch per operator and device; each pool's batches spread evenly over its shards."""
    pool_of = {device: name for name, pool in pools.items() for device in pool.devices}
    groups: dict[tuple[str, str], list[Case]] = defaultdict(list)
    for case in cases:
        if case.device not in pool_of:
            raise UsageError(
                f"no pool takes the device {case.device!r} of {case.case_name}: "
                "add it to a pool's devices, or leave it out with --device"
            )
        groups[case.op, case.device].append(case)
    batches = [
        Batch(number=number, op=op, device=device, cases=groups[op, device])
        for number, (op, device) in enumerate(sorted(groups))
    ]

    shares: dict[str, list[list[Batch]]] = {
        name: [[] for _ in range(pool.shards)] for name, pool in pools.items()
    }
    for batch in sorted(batches, key=lambda batch: -len(batch.cases)):
        min(shares[pool_of[batch.device]], key=_size).append(batch)
    numbers = itertools.count()
    return [
        Shard(number=next(numbers), pool=name, batches=sorted(share, key=lambda b: b.number))
        for name in pools
        for share in shares[name]
        if share
    ]


def _size(share: list[Batch]) -> int:
    return sum(len(batch.cases) for batch in share)
