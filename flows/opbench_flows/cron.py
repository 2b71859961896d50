"""Checks that Prefect, which starts scheduled runs, and opbench's watch read a schedule alike."""

import asyncio
from datetime import UTC, datetime
from itertools import islice

from cronsim import CronSim
from prefect.server.schemas.schedules import CronSchedule

from opbench_tasks.base.errors import UsageError

_TIMES = 400


def require_one_meaning(name: str, cron: str) -> None:
    """Raise UsageError unless Prefect and standard cron agree on when the schedule is due.

    The days are also compared separately, because the first 400 times of a frequent schedule cover
    only a few days.
    """
    start = datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)
    for own in cron, " ".join(["0", "3", *cron.split()[2:]]):
        ours = list(islice(CronSim(own, start), _TIMES))
        try:
            theirs = asyncio.run(CronSchedule(cron=own, timezone="UTC").get_dates(len(ours), start))
        except ValueError:
            raise UsageError(f"{name}: Prefect does not accept the schedule {cron!r}") from None
        for one, other in zip(ours, theirs, strict=False):
            if one != other:
                raise UsageError(
                    f"{name}: cron and Prefect disagree on whether {cron!r} is due on "
                    f"{min(one, other):%Y-%m-%d}. Restrict the day of the month or that of the "
                    "week, and not both; or make it two schedules"
                )
