"""Checks that the store, the destinations, the targets and the suite work from this machine."""

import shutil
from collections.abc import Iterator

from opbench_probe.messages.describing import ListDevices
from opbench_tasks.base.document import Quoted
from opbench_tasks.base.errors import OpbenchError, WorkError
from opbench_tasks.base.wording import count
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.outputs.post.posting import post_test
from opbench_tasks.outputs.post.secrets import ReadBlock, Secrets
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.parameters import with_parameters
from opbench_tasks.store import layout
from opbench_tasks.store.store import Store
from opbench_tasks.summary.render import plain
from opbench_tasks.targets.opening import open_target
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.tools.doctor.checks import Check, CheckStatus, fail_unless, warn_unless

_INSTALL_GB = 10  # Room for one CUDA build of torch, and its download.


def check_store(settings: Settings) -> Iterator[Check]:
    """Check that the store can be written, and send whatever waits in the outbox."""
    try:
        store, rights = Store(settings.store, outbox=settings.outbox), "can be written"
        try:
            store.open_for_writing()
        except WorkError:
            store.check_worker_can_write()
            rights = "can be written with a worker's rights only, not with the parent's"
        else:
            yield from _check_deleting(store)
        if store.outbox:
            store.outbox.send()
        runs = count(len(store.run_ids()), "run")
        yield Check("store", CheckStatus.OK, f"{store.location} {rights}, and holds {runs}")
        store.name_foreign_files()
        for why in store.skipped.values():
            yield Check(
                "store", CheckStatus.WARNING, plain(Quoted(why)), "move it out of the store"
            )
    except OpbenchError as error:
        remedy = "set `store`; for S3, create the bucket and grant a worker's permissions"
        yield Check("store", CheckStatus.FAILED, str(error), remedy)


def _check_deleting(store: Store) -> Iterator[Check]:
    """Check the right to delete, which is needed to clear incoming/ and to replace the index."""
    store.check_worker_can_write()
    try:
        store.files.delete([layout.WRITABLE, f"{layout.INDEX}/none"])
    except WorkError as error:
        remedy = "let the parent delete under incoming/ and index/, as infra/s3/parent.json does"
        yield Check("store", CheckStatus.FAILED, str(error), remedy)


def check_disk(settings: Settings) -> Iterator[Check]:
    home = settings.cache.home
    free_gb = shutil.disk_usage(next(p for p in [home, *home.parents] if p.exists())).free / 1e9
    remedy = "make room, lower cache.limit_gb, or move cache.folder"
    yield warn_unless(free_gb > _INSTALL_GB, "disk", f"{free_gb:.0f} GB free for {home}", remedy)


def check_destinations(settings: Settings, read_block: ReadBlock) -> Iterator[Check]:
    for name, destination in settings.post.items():
        try:
            for reference in destination.secrets if destination.needs_secrets else ():
                Secrets(read_block).reveal(reference)
            yield Check(f"post {name}", CheckStatus.OK, "its secrets are available on this machine")
        except OpbenchError as error:
            remedy = f"only the worker of the pool {settings.parent_pool} needs this secret"
            yield Check(f"post {name}", CheckStatus.WARNING, str(error), remedy)


def check_posting(settings: Settings, read_block: ReadBlock) -> Iterator[Check]:
    if not settings.post:
        yield Check("post", CheckStatus.FAILED, "there is no destination", "add one under [post]")
    for name in settings.post:
        why = post_test(settings, name, read_block)
        remedy = f"fix post.{name} or its secret, on the worker of the pool {settings.parent_pool}"
        yield fail_unless(not why, f"post {name}", why or "it accepted a test message", remedy)


def check_cases(settings: Settings, pool: str | None) -> Iterator[Check]:
    """Check that each schedule's cases can be listed or, with no schedule, those of a plain run."""
    names: list[str | None] = [*settings.schedules] or [None]
    for name in names:
        check = f"cases {name or ''}".strip()
        try:
            scheduled_settings = with_parameters(settings, name, {})
            target = resolve(
                scheduled_settings.target_named(scheduled_settings.target, pool),
                settings.cache.downloads,
            )
            with (
                reserve(scheduled_settings.timing),
                open_target(
                    target, scheduled_settings.cache, scheduled_settings.timing, False
                ) as opened,
            ):
                found = discover(opened.wave, scheduled_settings.selection)
            problems = [*map(str, (*found.broken_files, *found.init_failures))]
            said = "; ".join([count(len(found.cases), "case"), *problems[:3]])
            yield warn_unless(not problems, check, said, "run opbench list to see every problem")
        except OpbenchError as error:
            yield Check(
                check,
                CheckStatus.FAILED,
                str(error),
                "fix the setting suite, tag, operators or target",
            )


def check_targets(settings: Settings, pool: str | None) -> Iterator[Check]:
    """Check that each target starts, installing it first if necessary."""
    scheduled = [name for s in settings.schedules.values() for name in (s.target, s.baseline)]
    names = [settings.target or "current", settings.baseline, settings.anchor, *scheduled]
    for name in dict.fromkeys(name for name in names if name and name != "none"):
        try:
            target = resolve(settings.target_named(name, pool), settings.cache.downloads)
            with (
                reserve(settings.timing),
                open_target(target, settings.cache, settings.timing) as opened,
            ):
                build, devices = opened.build, opened.ask(ListDevices())
        except OpbenchError as error:
            yield Check(
                f"target {name}", CheckStatus.FAILED, str(error), "fix its entry under [targets]"
            )
            continue
        usable = not pool or any(map(settings.pools[pool].takes, devices))
        remedy = f"it has no device of the pool {pool}: check the driver, and the build of torch"
        yield fail_unless(usable, f"target {name}", f"{build}, on {', '.join(devices)}", remedy)
