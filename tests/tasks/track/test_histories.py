"""Random histories of a track, beside a plain model of what is true and what the owner knows."""

import tempfile
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace
from unittest import mock

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from opbench_tasks.compare import evidence, settle, trial
from opbench_tasks.report import history
from opbench_tasks.report.assembly import read_report
from opbench_tasks.store.store import Store
from opbench_tasks.summary.headline import headline_of
from opbench_tasks.track import snapshots
from opbench_tasks.track.deciding import decide
from opbench_tasks.track.listing import list_alerts
from tests.tasks.track.world import CASES, POOLS, World

STANDS_FROM = 1.1  # Three thresholds: a chain of `same`, and an alert's closing, may each hide one.
SEEN_BY_HISTORY = 1.25
MOST_NIGHTS = 8
PARTS = defaultdict(lambda: defaultdict(dict))  # By store, by table and run, and by number.

cases = st.sampled_from(sorted(CASES))
edits = st.tuples(cases, st.sampled_from(["nothing", 1.3, 2, 0.7, "creep", "undo", "crash"]))
weathers = st.sampled_from(["calm"] * 5 + ["noisy", "starved", "lost", "spell"])
picks = st.integers(0, 99)


@dataclass
class Told:
    """What a report has told of a case in an alert."""

    run_id: str
    alert_id: str
    kind: str
    place: tuple
    good: str
    time_us: float | None


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.world = World(self.folder.name)
        self.earlier_times = {case: [] for case in CASES}
        self.reports, self.counted, self.told = {}, {}, []
        self.accepted, self.accepted_runs, self.void = {}, set(), set()

    @initialize(pools=st.sampled_from([POOLS[:1], POOLS]), anchor=st.sampled_from([None, None, 0]))
    def begin(self, pools, anchor):
        self.pools, self.anchor = pools, anchor
        self.night([], ["calm"] * 2, True)

    @rule(
        changes=st.lists(edits, max_size=2),
        weather=st.tuples(weathers, weathers),
        reported=st.sampled_from([True] * 4 + [False]),
    )
    def night(self, changes, weather, reported):
        if len(self.world.runs) == MOST_NIGHTS:
            return
        for case, edit in changes:
            self._edit(case, edit)
        run = self.world.plan(self.pools, self.anchor)
        for shard, own in zip(run.plan.shards, weather, strict=False):
            if own != "lost":
                self.world.time(run, shard, own)
        if reported:
            self._finish(run)

    @rule(case=cases, edit=st.sampled_from([1.3, 2, "undo", "nothing"]))
    def calm_night(self, case, edit):
        self.night([(case, edit)], ["calm"] * 2, True)

    @rule(
        case=cases,
        factor=st.sampled_from([1.15, 1.3, 2]),
        trouble=st.sampled_from(["noisy", "starved", "lost", "evicted"]),
    )
    def slow_down_on_a_bad_night(self, case, factor, trouble):
        if trouble == "evicted":
            self.world.evict(len(self.world.builds) - 1)
        self.night([(case, factor)], [trouble.replace("evicted", "calm")] * 2, True)
        self.calm_night(case, "nothing")

    @rule(case=cases, weather=weathers, has_new_build=st.booleans())
    def change_what_is_no_part_of_a_build(self, case, weather, has_new_build):
        self.world.surroundings[case] = 3 / self.world.surroundings[case]
        self.night([(case, "nothing")] * has_new_build, [weather] * 2, True)
        self.calm_night(case, "nothing")

    @rule()
    def accept_the_suspects(self):
        last = max(self.counted)
        if any(one.may_be_accepted for one in read_report(self.world.settings, last).suspects):
            decide(self.world.store, "accept", last, "known")
            self.accepted_runs.add(last)

    @rule(case=cases)
    def creep(self, case):
        for _ in range(3):
            self.night([(case, "creep")], ["calm"] * 2, True)

    @rule(pick=picks)
    def finish_or_resume_an_earlier_run(self, pick):
        runs = self.world.runs.items()
        late = [
            run for run_id, run in runs if len(self.counted.get(run_id, ())) < len(run.plan.shards)
        ]
        if run := late and late[pick % len(late)]:
            for shard in run.plan.shards:
                if shard.pool not in run.timed:
                    self.world.time(run, shard)
            self._finish(run)

    @rule(pick=picks, for_good=st.booleans())
    def evict_a_build(self, pick, for_good):
        self.world.evict(len(self.world.builds) - 1 - pick % len(self.world.builds), for_good)

    @rule(pool=st.booleans())
    def start_new_series(self, pool):
        if pool:
            self.pools = POOLS
        else:
            self.world.method += 1

    @rule(pick=picks, kind=st.sampled_from(["accept", "accept", "mute"]))
    def decide_on_an_alert(self, pick, kind):
        alerts = [alert for alert in list_alerts(self.world.store) if alert.state == "open"]
        if not (alert := alerts and alerts[pick % len(alerts)]):
            return
        last = max(self.counted)
        before = read_report(self.world.settings, last)
        decide(self.world.store, kind, alert.alert_id, "known", date(2999, 1, 1))
        after = read_report(self.world.settings, last)
        assert alert.alert_id not in [own.alert_id for own in after.new_alerts]
        if alert.announced_run and last not in (alert.opened_run, alert.announced_run):
            assert headline_of(after) == headline_of(before), "a decision changed an earlier report"
        if kind == "accept":
            self.accepted[alert.alert_id] = alert

    @rule(pick=picks)
    def void_a_run(self, pick):
        run_id = sorted(self.counted)[-1 - pick % len(self.counted)]
        decide(self.world.store, "void", run_id)
        self.void.add(run_id)
        assert not read_report(self.world.settings, run_id).new_alerts

    def teardown(self):
        with self.folder:
            if self.counted:
                self._check_alerts()
                self._check_replay()
        PARTS.clear()

    def _edit(self, case, edit):
        now, earlier = self.world.builds[-1][case], self.earlier_times[case]
        if edit == "nothing":
            self.world.change()
        elif edit == "undo" or not now:
            self.world.change(**{case: earlier.pop() if earlier else now})
        else:
            earlier.append(now)
            factor = {"creep": 1.02, "crash": 0}.get(edit, edit)
            self.world.change(**{case: now * factor or None})

    def _finish(self, run):
        run_id, report = run.plan.run_id, self.world.finish(run)
        self.reports[run_id], self.counted[run_id] = report, dict(run.timed)
        if headline_of(report).opening == "All clear":
            assert len(run.timed) == len(run.plan.shards)
            for pool, case in ((pool, case) for pool in run.timed for case in CASES):
                time_us, normal_us = self._felt_time(run_id, case), self._normal(run_id, pool, case)
                assert time_us and time_us < normal_us * STANDS_FROM, f"{case} is slower on {pool}"
        for suspect in (suspect for suspect in report.suspects if suspect.is_displaced):
            factors = {one.surroundings[suspect.case_id] for one in self.world.runs.values()}
            assert len(factors) > 1, "a slow spell has made a suspect"
        for alert in report.new_alerts:
            for member in alert.cases:
                self._note_told(run_id, alert, member)

    def _normal(self, last_run, pool, case):
        """Return the longest that the case may take, by all that the owner has seen and said."""
        normal_us, before, method, factor = None, None, None, 1
        accepted = [m for a in self.accepted.values() for m in a.cases if m.case_id == case]
        for run_id in sorted(run_id for run_id in self.counted if run_id <= last_run):
            report, time_us = self.reports[run_id], self._felt_time(run_id, case)
            if normal_us:
                normal_us *= max([m.ratio or 1 for m in accepted if m.joined_run == run_id] or [1])
            if run_id in self.void or not (weather := self.counted[run_id].get(pool)):
                continue
            now = self.world.runs[run_id]
            if normal_us and now.surroundings[case] > factor:
                # A new method has no stored time to go by, and noise may hide any.
                is_blind = method != now.method or "noisy" in (weather, before)
                is_accepted = any(run >= run_id for run in self.accepted_runs)
                normal_us *= 3 if is_blind or is_accepted else 1
            factor = now.surroundings[case]
            if time_us and run_id in self.accepted_runs:
                normal_us = max(normal_us or 0, time_us)
            elif time_us and run_id < last_run and headline_of(report).opening == "All clear":
                normal_us = min(time_us, normal_us or time_us)
            elif time_us and normal_us and (report.unreadable or report.unchecked):
                # The report has said that it lacked a build, and history sees only so much.
                is_blind = "noisy" in (weather, before) or before == "crashed"
                is_blind |= method != self.world.runs[run_id].method
                seen_us = time_us if is_blind else min(time_us, normal_us * SEEN_BY_HISTORY)
                normal_us = max(normal_us, seen_us)
            normal_us, before = normal_us or time_us, weather if time_us else "crashed"
            method = self.world.runs[run_id].method
        later = [m.ratio or 1 for m in accepted if m.vouched_run < last_run < m.joined_run]
        return (normal_us or float("inf")) * max(later or [1])

    def _note_told(self, run_id, alert, member):
        time_us = self._true_time(member.joined_run, member.case_id)
        new = Told(run_id, alert.alert_id, alert.kind, member.place, member.good, time_us)
        for old in self.told:
            assert old.alert_id != new.alert_id or old.run_id == run_id, "announced twice"
            if old.alert_id != new.alert_id and vars(old) | {"run_id": 0, "alert_id": 0} == vars(
                new
            ) | {"run_id": 0, "alert_id": 0}:
                first, last = sorted([old.run_id, run_id])
                between = [run for run in self.counted if first < run < last]
                came_back = any(self._true_time(run, member.case_id) != time_us for run in between)
                assert came_back or self.void, "one slowdown has two alerts"
        self.told.append(new)

    def _felt_time(self, run_id, case):
        time_us = self._true_time(run_id, case)
        return time_us and time_us * self.world.runs[run_id].surroundings[case]

    def _true_time(self, run_id, case):
        return self.world.builds[self.world.runs[run_id].build][case]

    def _check_alerts(self):
        ledger = snapshots.read_ledger(self.world.store, "nightly")
        for alert, member in ((a, m) for a in ledger.alerts for m in a.members):
            bad_us = self._true_time(member.joined_run, member.case_id)
            good_us = (
                self.world.builds[int(ledger.builds[member.good].build_id)][member.case_id]
                if member.good in ledger.builds
                else None
            )
            assert (alert.kind == "failing") == (bad_us is None), "an alert has no cause"
            assert not (bad_us and good_us) or bad_us > 1.02 * good_us, "an alert has no cause"
        states = {alert.alert_id: alert.state for alert in list_alerts(self.world.store)}
        assert len(states) == len(ledger.alerts), "two alerts have one id"
        for alert_id in {told.alert_id for told in self.told} | self.accepted.keys():
            assert alert_id in states or self.void, "an alert is lost"
            assert alert_id not in self.accepted or states.get(alert_id, "accepted") == "accepted"

    def _check_replay(self):
        def state():
            ledger = snapshots.read_ledger(self.world.store, "nightly")
            series = sorted(ledger.all_series(), key=lambda series: series.series_id)
            for alert in ledger.alerts:
                alert.members.sort(key=lambda member: (member.joined_run, member.place))
            return ledger.alerts, ledger.suspects, series, ledger.needed_builds().keys()

        stored = state()
        with mock.patch.object(snapshots, "_restore", return_value=False):
            assert state() == stored, "a replay gives another state"


@pytest.fixture
def rows_in_memory(monkeypatch):
    """Parquet, progress bars and repeated arithmetic would take most of the time."""

    def write(store, table, run_id, number, rows):
        PARTS[store.location][table, run_id][number] = [dict(row) for row in rows]

    def read(store, table, run_id, columns, numbers):
        own = PARTS[store.location][table, run_id].items()
        rows = (row for n, rows in own if numbers is None or n in numbers for row in rows)
        return [{column: row.get(column) for column in columns} for row in rows]

    def remembering(function):
        known = {}
        return lambda *given: (
            known.get(key := repr(given)) or known.setdefault(key, function(*given))
        )

    welch = history, "margins_between_processes"
    for module, name in (trial, "process_times"), (evidence, "estimate"), welch:
        monkeypatch.setattr(module, name, remembering(getattr(module, name)))
    silent = SimpleNamespace(advance=int, close=int)
    monkeypatch.setattr(settle, "CaseProgress", lambda *_: silent)
    monkeypatch.setattr(Store, "_upload_rows", write)
    monkeypatch.setattr(Store, "_rows_of_run", read)


def test_random_histories(request, rows_in_memory):
    histories, seed = map(request.config.getoption, ["--histories", "--history-seed"])
    settings = hypothesis.settings(
        max_examples=histories,
        stateful_step_count=10,
        derandomize=False,
        phases=[hypothesis.Phase.generate],  # Shrinking takes minutes, and a history is short.
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(seed)(Histories), settings=settings)
