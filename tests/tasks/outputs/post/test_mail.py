import contextlib
import email.policy
import ssl

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from opbench_tasks.tools.doctor.setup import check_posting

pytestmark = pytest.mark.filterwarnings("ignore:.*(login_data|Requiring AUTH)")


class Inbox:
    def __init__(self):
        self.got, self.full, self.sessions = [], set(), set()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.full:
            return "452 mailbox full"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.got += [(to, mail) for to in envelope.rcpt_tos]
        return "250 OK"


@pytest.fixture
def smtp(post_to, free_port, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("SMTP_PASSWORD", "hunter2")

    def check(server, session, envelope, mechanism, login):
        server.event_handler.sessions.add(session)
        return AuthResult(success=login == (b"me", b"hunter2"), handled=False)

    login = {"authenticator": check, "auth_required": True}
    options = {
        "none": {},
        "starttls": login | {"tls_context": tls, "require_starttls": True},
        "tls": login | {"ssl_context": tls, "auth_require_tls": False},
    }
    with contextlib.ExitStack() as stack:

        def start(security):
            server = Controller(Inbox(), "127.0.0.1", free_port(), **options[security])
            server.start()
            stack.callback(server.stop)
            where = {"host": "127.0.0.1", "port": server.port, "security": security}
            user = {} if security == "none" else {"user": "me"}
            post_to("email", **where, **user, sender="bot@example.org", to="a@x.org,b@x.org")
            return server.handler

        yield start


@pytest.mark.parametrize("security", ["none", "starttls", "tls"])
def test_each_recipient_gets_one_mail_in_which_a_name_is_text(track, smtp, failures, security):
    inbox, name = smtp(security), "<script>é\r\nBcc: c@x.org\r\n.\r\n"
    track.night({name: 10})
    report = track.night({name: 12})
    assert failures(report) + failures(report) == []
    assert [to for to, _ in inbox.got] == ["a@x.org", "b@x.org"]
    mail = inbox.got[0][1]
    assert (mail["Subject"], mail["Bcc"]) == ("[opbench nightly] Action needed: 1 new alert", None)
    assert "<script>é Bcc: c@x.org ." in mail.get_body("plain").get_content()
    assert "<code>&lt;script&gt;é" in mail.get_body("html").get_content()


def test_a_refused_recipient_gets_it_later_and_the_other_not_again(track, smtp, failures):
    inbox = smtp("none")
    inbox.full, report = {"a@x.org"}, track.night({"a": 10})
    assert "mailbox full" in failures(report)[0]
    inbox.full = set()
    assert failures(report) == [] and [to for to, _ in inbox.got] == ["b@x.org", "a@x.org"]


@pytest.mark.parametrize(
    ("name", "why"), [("SMTP_PASSWORD", "535"), ("SSL_CERT_FILE", "CERTIFICATE_VERIFY_FAILED")]
)
def test_a_wrong_password_or_certificate_fails(track, smtp, failures, monkeypatch, name, why):
    inbox = smtp("starttls")
    monkeypatch.setenv(name, "wrong")
    assert why in failures(track.night({"a": 10}))[0] and inbox.got == []


def test_a_dead_address_holds_back_no_other(track, smtp, owed):
    inbox = smtp("none")
    inbox.full = {"a@x.org"}
    for _ in range(2):
        track.night({"a": 10})
    assert len(owed()) == len(inbox.got) == 2


def test_a_wrong_password_is_tried_once_and_then_only_when_asked(
    track, smtp, failures, owed, monkeypatch
):
    inbox, report = smtp("starttls"), track.night({"a": 10})
    monkeypatch.setenv("SMTP_PASSWORD", "wrong")
    assert "535" in failures(report)[0] and len(inbox.sessions) == 1
    monkeypatch.setenv("SMTP_PASSWORD", "hunter2")
    assert (owed(), inbox.got) == ([], [])
    assert failures(report) == [] and len(inbox.got) == 2
    finished_at = track.store.read_outcome(report.plan.run_id).finished_at
    assert inbox.got[0][1]["Date"].datetime == finished_at.replace(microsecond=0)


def test_the_doctor_sends_each_destination_a_test(track, smtp, slack, hook, github):
    inbox = smtp("tls")
    assert [check.status for check in check_posting(track.settings, None)] == ["ok"] * 4
    assert [mail["Subject"] for _, mail in inbox.got] == ["opbench: a test message"] * 2
    assert "doctor --post" in slack.text()
    assert [(body["test"], body["action_needed"]) for body in hook.bodies] == [(True, False)]
    assert [(issue["state"], issue["labels"]) for issue in github.issues] == [
        ("closed", ["opbench"])
    ]
    hook.faults = [(404, "no key=hunter2 here")]
    [failed] = [c for c in check_posting(track.settings, None) if c.status == "failed"]
    assert (failed.check, failed.found) == ("post hook", "it answered 404 no (env:HOOK) here")
