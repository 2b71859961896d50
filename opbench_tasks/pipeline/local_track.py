"""Keeps a run that someone starts by hand off the track that the schedules feed."""

from opbench_tasks.settings.model import Settings
from opbench_tasks.store.store import Store


def is_scheduled(settings: Settings) -> bool:
    """Say whether the track has a schedule, in the settings or in a deployment on that store."""
    timetable = Store(settings.store).read_timetable()
    tracks = {schedule.track or settings.track for schedule in settings.schedules.values()}
    # A stored schedule may lack its track until the hourly watch adds it. Assume it is this one.
    tracks |= {timetable.tracks.get(key, settings.track) for key in timetable.since}
    return settings.track in tracks


def local_track(track: str) -> str:
    return f"{track}-local"
