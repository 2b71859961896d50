"""Shares a machine's cores and GPUs among all the opbench processes on it.

A process that times, plans or installs first takes a reservation, and then runs on the reserved
cores, as do its children. Reservations are file locks, so they are released however the process
ends.
"""

import fcntl
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from opbench_tasks.base.errors import WorkError
from opbench_tasks.measure.cards import Card, all_cards, visible_cards
from opbench_tasks.measure.cores import physical_core
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing

_POLL_S = 0.5
_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Reservation:
    """The cores, and any GPU, that one opbench process has to itself."""

    cores: list[int]  # Empty if the system cannot pin processes to cores.
    card: Card | None = None


def possible_reservations(timing: Timing, threads: int, cuda: bool) -> list[Reservation]:
    """List the possible reservations, any one of which would do.

    With `cuda`, there is one for each visible GPU. Otherwise there is a single one, which covers
    `timing.cores` if that is set, and the whole machine if not.
    """
    allowed = sorted(os.sched_getaffinity(0)) if timing.pinned_cores(threads) else []
    own = sorted(set(timing.cores)) if allowed else []
    cards = visible_cards() if cuda else []
    reservations = [Reservation(own or _share(card, allowed, threads), card) for card in cards]
    return reservations or [Reservation(own or allowed)]


@contextmanager
def reserve(
    timing: Timing, targets: Iterable[Target] = (), cuda: bool = False
) -> Iterator[Reservation]:
    """Wait until enough cores for the targets are free, and with `cuda` a GPU, and reserve them.

    During the `with` block, this process is pinned to those cores, and its children see only that
    GPU.
    """
    threads = max((target.thread_count(timing) for target in targets), default=1)
    reservation, locks = _wait_for_one(
        possible_reservations(timing, threads, cuda), Path(timing.lock_folder)
    )
    with locks:
        # Linux allocates a process's memory on the NUMA node that it runs on.
        if reservation.cores:
            locks.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, reservation.cores)
        if reservation.card:
            locks.callback(_show_cards, os.environ.get(_VISIBLE))
            _show_cards(reservation.card.uuid)
        yield reservation


def _wait_for_one(reservations: list[Reservation], folder: Path) -> tuple[Reservation, ExitStack]:
    has_warned = False
    while True:
        for reservation in reservations:
            names = {f"core-{physical_core(core)}" for core in reservation.cores} or {"machine"}
            with suppress(BlockingIOError), ExitStack() as locks:
                for name in sorted(
                    names | ({reservation.card.uuid} if reservation.card else set())
                ):
                    locks.callback(os.close, lock := _open_lock(folder, name))
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return reservation, locks.pop_all()
        if not has_warned:
            logging.getLogger("opbench").warning("Waiting for another opbench on this machine")
            has_warned = True
        time.sleep(_POLL_S)


def _open_lock(folder: Path, name: str) -> int:
    """Open the lock with this name, creating it if needed, and return its file descriptor.

    A lock is a folder, because every user can open a folder but nobody can write data through it.
    """
    try:
        for path, mode in (folder, 0o1777), (folder / name, 0o755):
            with suppress(FileExistsError):
                path.mkdir(parents=True)
                path.chmod(mode)
        return os.open(folder / name, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise WorkError(
            f"cannot create a lock (set timing.lock_folder to a writable folder): {error}"
        ) from error


def _share(card: Card, allowed: list[int], threads: int) -> list[int]:
    """Return this GPU's share of the `allowed` cores.

    The cores of a NUMA node are split evenly among the node's GPUs. If a share has fewer than
    `threads` cores, the whole node is used, or else all the allowed cores.
    """

    def near(card: Card) -> list[int]:
        return [core for core in allowed if core in card.cores] or allowed

    siblings = defaultdict(list)
    for core in near(card):
        siblings[physical_core(core)].append(core)
    peers = [other for other in all_cards() if near(other) == near(card)]
    size = len(siblings) // len(peers)
    mine = [*siblings.values()][peers.index(card) * size :][:size]
    share = sorted(core for cores in mine for core in cores)
    return next((cores for cores in (share, near(card)) if len(cores) >= threads), allowed)


def _show_cards(names: str | None) -> None:
    if names is None:
        os.environ.pop(_VISIBLE, None)
    else:
        os.environ[_VISIBLE] = names
