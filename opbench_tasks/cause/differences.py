"""Lists the differences between two builds' profiles, the most informative first."""

from collections import Counter
from collections.abc import Iterator, Mapping

from opbench_probe.base.protocol import OUTSIDE, PATH_MARK
from opbench_tasks.base.wording import microseconds, size
from opbench_tasks.cause.profiles import Node, Profiles

NOTHING = (
    "Nothing visible differs: the same calls, self times, allocations, threads, libraries and "
    "build flags"
)
_COPY = "aten::copy_"
_STEERING = ("threads", "CPU capability")
_LIBRARIES = ("MKL", "oneDNN", "cuDNN", "compiler", "Python")
_NAMED = 4
_LEAST_SHARE = 0.025  # A change in self time is reported only above this share of the whole call.


def differences(found: Profiles, extra_us: float) -> list[str]:
    """Describe the differences between the two builds' profiles, one sentence for each.

    `extra_us` is the measured slowdown of a call; changes in self time far below it are left out.
    """
    old, new = found.configuration
    changed = {n: (old.get(n), new.get(n)) for n in old | new if old.get(n) != new.get(n)}
    flags = [name for name in changed if name not in (*_STEERING, *_LIBRARIES)]
    variables = [name for name in flags if name.startswith("$")]
    lines = [
        *_settings(changed, [*_STEERING, *variables]),
        *_copies(found.tree),
        *_counts("CUDA kernels", *_totals(found.kernels)),
        *_counts("ATen calls", *_totals(found.tree)),
        *_times([*found.kernels, *found.tree], extra_us),
        *_counts("Python calls", *found.python),
        *_allocations(*found.allocations),
        *_settings(changed, [*_LIBRARIES]),
    ]
    if flags := [name for name in flags if name not in variables]:
        lines.append(f"Build flags differ: {_some(flags)}")
    return lines or [NOTHING]


def _settings(changed: Mapping[str, tuple[object, object]], names: list[str]) -> Iterator[str]:
    if own := [(name, *changed[name]) for name in names if name in changed]:
        yield "; ".join(
            f"{n}: {was or 'unset'} before, {now or 'unset'} after" for n, was, now in own
        )


def _copies(tree: list[Node]) -> Iterator[str]:
    copies = [node for node in tree if node.name.rpartition(PATH_MARK)[2] == _COPY]
    if (more := sum(node.counts[1] - node.counts[0] for node in copies)) > 0:
        new = [node for node in copies if node.counts[1] > node.counts[0]]
        cost = microseconds(max(sum(node.self_us[1] - node.self_us[0] for node in new), 0.01))
        what = "An extra copy" if more == 1 else f"{more} extra copies"
        yield f"{what} in each call, taking {cost}: {_some([node.name for node in new])}"


def _totals(nodes: list[Node]) -> list[Counter[str]]:
    totals = [Counter[str](), Counter[str]()]
    for node in nodes:
        for total, number in zip(totals, node.counts, strict=True):
            total[node.name.rpartition(PATH_MARK)[2]] += number if node.name != OUTSIDE else 0
    return totals


def _counts(what: str, old: Mapping[str, int], new: Mapping[str, int]) -> Iterator[str]:
    more, fewer = Counter(new) - Counter(old), Counter(old) - Counter(new)
    parts = [
        f"{word} {_some([f'{n} × {name}' if n > 1 else name for name, n in own.items()])}"
        for word, own in (("added", more), ("gone", fewer))
        if own
    ]
    if parts:
        yield f"{what}: {sum(old.values())} before, {sum(new.values())} after; {'; '.join(parts)}"


def _times(nodes: list[Node], extra_us: float) -> Iterator[str]:
    least_us = max(abs(extra_us) / 4, _LEAST_SHARE * sum(node.self_us[0] for node in nodes))
    sign = -1 if extra_us < 0 else 1
    moved = {n: sign * (n.self_us[1] - n.self_us[0]) for n in nodes if n.significant}
    for node in sorted(moved, key=lambda node: -moved[node]):
        if moved[node] > least_us and all(node.counts):
            where = "Time outside any operator" if node.name == OUTSIDE else node.name
            before, after = map(microseconds, node.self_us)
            yield f"{where}: {before} before, {after} after, under the profiler"


def _allocations(old: list[int], new: list[int]) -> Iterator[str]:
    if sorted(old) != sorted(new):
        before, after = (f"{len(own)} ({size(sum(own))})" for own in (old, new))
        yield f"Allocations: {before} before, {after} after"


def _some(names: list[str]) -> str:
    named = ", ".join(names[:_NAMED])
    return f"{named} and {len(names) - _NAMED} more" if len(names) > _NAMED else named
