import time
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from opbench_tasks.outputs.post import github as github_module
from opbench_tasks.outputs.post import web
from tests.stand_ins import HANG_UP, Webhook


@pytest.fixture
def night(track, github, failures):
    def run(times, **columns):
        report = track.night(times, **columns)
        assert failures(report) == []
        return report

    return run


def states(github):
    return [(issue["state"], issue.get("state_reason")) for issue in github.issues]


def test_an_issue_opens_grows_and_closes_with_its_alert(night, track, github, post_to):
    post_to("github", assignees="octocat")
    night({"add:1": 10, "add:2": 10})
    night({"add:1": 12, "add:2": 12}, lost=["add:2"])
    [issue] = github.issues
    assert issue["title"].startswith("Slower: `add:1 forward: +") and "add:2" not in issue["body"]
    assert (issue["labels"], issue["assignees"]) == (["opbench"], ["octocat"])
    night({"add:1": 12, "add:2": 12})
    night({"add:1": 12, "add:2": 12})
    assert "| `add:2 forward` |" in issue["body"] and len(github.taken) == 2
    fixing = night({"add:1": 10, "add:2": 10}).plan.run_id
    assert states(github) == [("closed", "completed")]
    track.decide("void", fixing)
    night({"add:1": 12, "add:2": 12})
    assert [issue["state"] for issue in github.issues] == ["open"]


def test_accepting_and_voiding_close_it_and_what_a_person_closed_stays_so(night, track, github):
    night({"a": 10, "b": 10, "c": 10})
    accepted = night({"a": 12, "b": 10, "c": 10}).new_alerts[0].alert_id
    night({"a": 12, "b": 15, "c": 10})
    void = night({"a": 12, "b": 15, "c": 30}).plan.run_id
    track.decide("accept", accepted, "the price of a fix")
    track.decide("void", void)
    github.issues[1]["state"] = "closed"
    night({"a": 12, "b": 15, "c": 10})
    assert states(github) == [("closed", r) for r in ("not_planned", None, "not_planned")]
    assert "the price of a fix" in github.issues[0]["body"]


def test_its_issue_is_found_on_a_later_page_of_a_renamed_repository(night, github):
    for number in range(230):
        github.add(labels=["opbench"], **({"pull_request": {}} if number % 2 else {}))
    github.name = "team/renamed"
    for time_us in 10, 12, 12, 10:
        night({"a": time_us})
    assert states(github) == [("open", None)] * 230 + [("closed", "completed")]


def test_an_issue_whose_answer_was_lost_is_not_opened_twice(night, track, github, failures):
    night({"a": 10})
    report, github.faults = track.night({"a": 12}), [None, None, HANG_UP]
    assert "may have taken it" in failures(report)[0]
    assert (failures(report), len(github.issues)) == ([], 1)


def test_it_keeps_to_the_rate_limits(night, github, monkeypatch):
    github.pause_s = 1
    monkeypatch.setattr(github_module, "PAUSE_S", 1)
    night({"a": 10, "b": 10})
    reset = time.time() + 3
    github.faults = [(403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": reset})]
    github.add = lambda add=github.add, **fields: add(**fields, made=time.time())
    night({"a": 12, "b": "error"})
    assert github.statuses[1:] == [403, 200, 201, 201, 201]
    assert github.issues[0]["made"] > reset


def test_the_token_follows_no_redirect_to_another_server(track, github, failures):
    with Webhook() as other:
        github.faults = [(301, {}, {"Location": f"{other.url}/issues"})]
        assert "another server" in failures(track.night({"a": 10}))[0]
        assert other.taken == []


def test_a_wide_alert_of_hostile_names_fits_and_mentions_nobody(night, github):
    names = [f"@octocat #1 <img src=x> [a](b) `|` -->{'w' * 300}:{n}" for n in range(300)]
    night(dict.fromkeys(names, 10), testbed="t" * 500)
    night(dict.fromkeys(names, "error"), testbed="t" * 500, error=names[0])
    [issue] = github.issues
    assert "@" not in issue["title"] and "and 250 more" in issue["body"]
    mark, *blocks = MarkdownIt().enable("table").parse(issue["body"])
    parts = [part for block in blocks for part in block.children or ()]
    assert {part.type for part in parts} == {"text", "code_inline"}
    assert not {*"@#<["} & {*"".join(part.content for part in parts if part.type == "text")}
    assert mark.type == "html_block" and "html_block" not in {block.type for block in blocks}


def test_under_actions_the_job_gets_the_summary_once(
    track, post_to, failures, monkeypatch, tmp_path
):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "job.md"))
    post_to("github")
    report = track.night({"a": 10})
    assert failures(report) + failures(report) == []
    stored = tmp_path / "runs" / report.plan.run_id / "summary.md"
    assert (tmp_path / "job.md").read_text() == "\n" + stored.read_text()


def test_an_assignee_who_has_left_costs_no_issue(night, github, post_to):
    post_to("github", assignees="gone")
    night({"a": 10, "b": 10})
    night({"a": 12, "b": "error"})
    assert [issue["assignees"] for issue in github.issues] == [[], []]


def test_one_refused_issue_stops_no_other(night, track, github, failures):
    night({"a": 10, "b": 10})
    report, github.faults = track.night({"a": 12, "b": "error"}), [None, None, (422, "no")]
    assert "422" in failures(report)[0] and len(github.issues) == 1
    assert (failures(report), len(github.issues)) == ([], 2)


def test_the_waits_after_a_secondary_rate_limit_grow(track, github, failures, monkeypatch):
    monkeypatch.setattr(web, "time", SimpleNamespace(sleep=(waits := []).append))
    github.faults = [(403, {"message": "You have exceeded a secondary rate limit"})] * 9
    assert "rate limit" in failures(track.night({"a": 10}))[0] and waits == [60, 120]
