"""What holds for every destination, and Slack and the webhook."""

import json
import logging
import re

import pytest

from opbench_flows.blocks import read_block
from opbench_tasks.base.errors import UsageError
from opbench_tasks.outputs.post import posting
from opbench_tasks.outputs.post.webhook import WebhookSender
from opbench_tasks.pipeline.finish import finish_run, record_failure
from opbench_tasks.pipeline.publish import publish
from opbench_tasks.report.assembly import read_report
from opbench_tasks.settings.sources import load_settings
from tests.stand_ins import HANG_UP

HOSTILE = "<!channel> @here <@U1> <http://a|b> *x* `y` & \n# z"
HUB = "kind = 'github'\nrepository = 'a/b'\n"


def test_slack_gets_the_summary_once_however_often_the_report_is_tried(track, slack, failures):
    track.night({"add:1": 10})
    report = track.night({"add:1": 12})
    again = finish_run(track.settings, report.plan.run_id, {})
    assert failures(report) + failures(again) + failures(read_report(track.settings)) == []
    assert [body["text"] for body in slack.bodies] == ["opbench: Action needed: 1 new alert"]
    assert f"`opbench alerts reproduce {report.new_alerts[0].alert_id} " in slack.text()


def test_a_resumed_run_that_has_more_to_tell_is_posted_again(track, hook, failures):
    run_id = track.night({"a": 10, "b": 10}, finish=False)
    [last] = track.store.read_results(run_id, batches={1})
    track.store.files.delete(sorted(track.store.files.sizes("incoming"))[1:])
    failures(finish_run(track.settings, run_id, {}))
    track.store.write_results(run_id, 1, [last])
    failures(finish_run(track.settings, run_id, {}))
    assert [body["action_needed"] for body in hook.bodies] == [True, False]
    assert len({request.headers["Idempotency-Key"] for request in hook.taken}) == 2


def test_a_post_before_the_end_does_not_stand_for_the_summary(track, hook, failures):
    run_id = track.night({"a": 10}, finish=False)
    failures(read_report(track.settings))
    failures(finish_run(track.settings, run_id, {}))
    assert [body["headline"][:9] for body in hook.bodies] == ["Too early", "Nothing n"]


def test_nothing_owed_is_posted_while_the_store_takes_no_receipt(track, hook, owed, tmp_path):
    track.night({"a": 10})
    (tmp_path / ".drafts").rmdir()
    (tmp_path / ".drafts").touch()
    assert owed() + hook.taken == []


def test_a_thousand_regressions_make_a_short_message_with_a_link(track, slack, hook, failures):
    track.settings = track.settings.overridden(report={"site_url": "https://example.org/site/"})
    names = [f"op{n}:{'&' * 200}" for n in range(1000)]
    track.night({name: 10 + n for n, name in enumerate(names)})
    report = track.night({name: (10 + n) * 1.1**1.005**n for n, name in enumerate(names)})
    assert len(report.new_alerts) > 5 and failures(report) == []
    assert len(json.dumps(slack.bodies, ensure_ascii=False)) < 8002
    assert "The rest: <https://example.org/site/nightly/index.html>" in slack.text()
    [body] = hook.bodies
    assert sum(alert["case_count"] for alert in body["new_alerts"]) == 1000
    assert len(json.dumps(body)) < 100_000
    assert body["verdicts"] == {"slower": 1000} and len(body["markdown"].splitlines()) < 60


def test_a_name_or_an_error_is_only_text_in_slack(track, slack, failures):
    track.night({HOSTILE: 10, "b": 10})
    failures(track.night({HOSTILE: 12, "b": "error"}, error=HOSTILE))
    assert "&lt;!channel&gt;" in slack.text() and "<" not in slack.text()
    assert not re.search(r"channel|@|# z|\*x", re.sub(r"`[^`\n]*`", "", slack.text()))
    assert all(block["text"]["verbatim"] for block in slack.bodies[0]["blocks"])


def test_slacks_rate_limit_is_waited_out(track, slack, failures):
    reports = [track.night({"a": 10}) for _ in range(2)]
    assert [failures(report) for report in reports] == [[], []]
    assert slack.statuses == [200, 429, 200]


@pytest.mark.parametrize(
    "fault",
    [(410, "channel_is_archived"), (500, "rollup_error"), (429, "later", {"Retry-After": 3600})],
)
def test_a_failing_destination_stops_no_other_and_is_posted_later(track, slack, hook, owed, fault):
    slack.faults = [fault] * 2
    first = track.night({"a": 10})
    why = f"run {first.plan.run_id} was not posted to slack: it answered {fault[0]} {fault[1]}"
    assert publish(first, read_block) == [why] and len(hook.taken) == 1
    assert [*posting.unposted(first)] == [f"Not posted to slack: it answered {fault[0]} {fault[1]}"]
    second = track.night({"a": 10})  # Its report dies before it posts.
    assert [(p.name, p.failure) for p in owed()] == [("slack", why), ("hook", None)]
    assert [(p.name, p.failure) for p in owed()] == [("slack", None)] * 2
    assert first.plan.run_id in slack.text(0) and second.plan.run_id in slack.text(1)
    assert (owed(), len(slack.taken), len(hook.taken)) == ([], 2, 2)


def test_a_webhook_that_gave_no_answer_gets_the_same_key_again(track, hook, failures, owed):
    hook.faults = [HANG_UP]
    assert "may have taken it" in failures(track.night({"a": 10}))[0]
    assert len(hook.taken) == 1 and owed()[0].failure is None
    assert [r.headers["Idempotency-Key"] for r in hook.taken] == [hook.bodies[0]["id"]] * 2


def test_a_second_report_leaves_a_destination_to_the_first(track, hook, failures, monkeypatch):
    report, meanwhile, send = track.night({"a": 10}), [], WebhookSender.send
    monkeypatch.setattr(
        WebhookSender, "send", lambda *a: meanwhile.extend(failures(report)) or send(*a)
    )
    assert failures(report) == []
    assert len(hook.taken) == 1 and "another report is posting it" in meanwhile[0]


def test_a_run_whose_store_is_gone_is_still_posted(track, hook, failures, tmp_path):
    plan = track.night({"a": 10}).plan
    (tmp_path / "opbench.json").write_text("torn")
    assert failures(record_failure(track.settings, plan, "no store")) == []
    assert "no store" in hook.bodies[0]["markdown"]


def test_owners_hear_only_of_their_operators_and_tracks(track, hook, post_to, failures):
    post_to("hook", "webhook", operators=["conv*", "mm"])
    post_to("release", "webhook", url="env:HOOK", tracks="release-*")
    for conv, add in (10, 10), (10, 15), (20, 30), (20, 30), (10, 30):
        assert failures(track.night({"conv2d:1": conv, "add:1": add})) == []
    opened, fixed = hook.bodies
    assert [case["op"] for alert in opened["new_alerts"] for case in alert["cases"]] == ["conv2d"]
    assert fixed["fixed_alerts"][0]["alert_id"] == opened["new_alerts"][0]["alert_id"]
    assert "add:1" not in json.dumps(hook.bodies)


def test_no_secret_reaches_a_log_a_file_or_an_error(track, slack, hook, github, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    slack.faults, hook.faults = [(404, f"no {slack.PATH}")], [(404, "no /in?key=hunter2")]
    github.TOKEN = "another"
    failed = publish(track.night({"a": 10}), read_block)
    assert [why.count("(env:") for why in failed] == [1, 1, 1]
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter2" not in f"{failed}{caplog.text}{files}"


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("", "env:HOOK is not set"),
        ("hunter2", "not an http:// or https:// URL"),
        ("a\nb", "line br"),
    ],
)
def test_a_wrong_secret_is_explained(track, hook, failures, monkeypatch, url, why):
    monkeypatch.setenv("HOOK", url)
    [failure] = failures(track.night({"a": 10}))
    assert why in failure and "hunter2" not in failure


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ("kind = 'slack'\nurl = 'https://example.org/hunter2'", "post.a.url: a secret must be"),
        ("kind = 'slack'\noperator = 'add'", "nearest: post.a.operators"),
        (f"{HUB}[post.b]\n{HUB}", "its own label"),
        ("kind = 'slak'", "unknown kind 'slak'; nearest: slack"),
        ("kind = 'email'\nhost = 'h'\nsender = 'a@b'\nto = 'a@b\tBcc: c@d'", "post.a.to"),
    ],
)
def test_a_wrong_destination_is_refused(tmp_path, keys, why):
    (tmp_path / "c.toml").write_text(f"[post.a]\n{keys}")
    with pytest.raises(UsageError, match=why) as caught:
        load_settings(tmp_path / "c.toml")
    assert "hunter2" not in str(caught.value)


def test_a_dry_run_shows_exactly_what_is_then_sent(track, slack, hook, github, opbench, tmp_path):
    (tmp_path / "c.toml").write_text(
        "store = '.'\npost.slack.kind = 'slack'\npost.hook = {kind = 'webhook', url = 'env:HOOK'}\n"
        f"post.github = {{kind = 'github', repository = 'team/ops', api_url = '{github.url}'}}"
    )
    track.night({"a": 10})
    track.night({"a": 12})
    shown = json.loads(opbench("report", "--config=c.toml", "--dry-run", "--format=json").stdout)
    assert slack.taken + hook.taken + github.taken == [] and not list(tmp_path.glob("runs/*/posts"))
    hook.faults = [(400, "no")]
    assert "not posted to hook" in opbench("report", "--config=c.toml", "--post", status=3).stderr
    opbench("report", "--config=c.toml", "--post")
    bodies = [row["body"] for row in shown if not row["action"].endswith("/labels")]
    assert bodies == slack.bodies + hook.bodies + github.bodies and len(bodies) == 3
    text = opbench("report", "--config=c.toml", "--dry-run").stdout
    assert "=== slack: POST env:SLACK_WEBHOOK_URL (already sent" in text
    assert "=== github: nothing to send" in text and "hunter2" not in text
