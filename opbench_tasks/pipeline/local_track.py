"""Keeps a run that someone starts by hand off the track that the schedules feed."""

from opbench_tasks.settings.model import Settings
from opbench_tasks.store.store import Store


def is_scheduled(settings: Settings) -> bool:
    """Say whether the settings' track has a schedule, there or in a deployment on their store."""
    timetable = Store(settings.store).read_timetable()
    tracks = {schedule.track or settings.track for schedule in settings.schedules.values()}
    # The hourly watch notes the track of a schedule that has none. Until then, it may be this one.
    tracks |= {timetable.tracks.get(key, settings.track) for key in timetable.since}
    return settings.track in tracks


def local_track(track: str) -> str:
    return f"{track}-local"
