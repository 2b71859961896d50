"""E-mail, through an SMTP server."""

import secrets
import smtplib
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime
from email import policy
from email.message import EmailMessage
from email.utils import format_datetime

from opbench_probe.base.protocol import digest
from opbench_tasks.base.document import Quoted
from opbench_tasks.base.errors import WorkError
from opbench_tasks.outputs.post.sender import (
    TEST_TEXT,
    TEST_TITLE,
    LoginRefused,
    Message,
    News,
    RefusedForGood,
    Sender,
)
from opbench_tasks.settings.destinations import Mail
from opbench_tasks.summary.html import as_html
from opbench_tasks.summary.render import as_text, plain
from opbench_tasks.summary.run import summarise

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_TIMEOUT_S = 30
_SEVEN_BITS = policy.SMTP.clone(cte_type="7bit")  # Not every server accepts eight-bit text.


class MailSender(Sender[Mail]):
    def messages(self, news: News) -> list[Message]:
        """Make one mail for each recipient, so that a retry goes only to those who lack it."""
        server, plan, summary = self.destination, news.report.plan, summarise(news.report)
        mark = digest(plan.run_id, news.report.edition, server.to, server.operators)
        subject = f"[opbench {plain(Quoted(plan.track))}] {summary.headline}"
        mail = self._with_headers(subject, mark, news.reported_at)
        mail.set_content(as_text(summary), cte="quoted-printable")
        mail.add_alternative(as_html(summary), "html", cte="quoted-printable")
        mail.set_boundary(f"=_{mark}")  # Quoted-printable text never holds =_.
        return [Message(f"SMTP {server.host} to {to}", mail.as_string(), to) for to in server.to]

    def send_test(self) -> None:
        mail = self._with_headers(TEST_TITLE, secrets.token_hex(8), datetime.now(UTC))
        mail.set_content(TEST_TEXT)
        for to in self.destination.to:
            self.send(Message("test", mail.as_string(), to))

    def _with_headers(self, subject: str, mark: str, date: datetime) -> EmailMessage:
        mail, server = EmailMessage(_SEVEN_BITS), self.destination
        mail["Subject"], mail["From"], mail["To"] = subject, server.sender, ", ".join(server.to)
        mail["Date"] = format_datetime(date)
        mail["Message-ID"] = f"<{mark}@{server.sender.partition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        return mail

    def send(self, message: Message) -> None:
        server = self.destination
        password = self.reveal(server.password) if server.user else ""
        where = server.host, server.port or _PORTS[server.security]
        tls = ssl.create_default_context()
        try:
            if server.security == "tls":
                smtp: smtplib.SMTP = smtplib.SMTP_SSL(*where, timeout=_TIMEOUT_S, context=tls)
            else:
                smtp = smtplib.SMTP(*where, timeout=_TIMEOUT_S)
            with closing(smtp):
                if server.security == "starttls":
                    smtp.starttls(context=tls)
                if server.user:
                    smtp.login(server.user, password)
                smtp.sendmail(server.sender, [str(message.key)], message.body)
                with suppress(OSError):  # The server already has the message.
                    smtp.quit()
        except UnicodeError:
            raise WorkError("the host, the user and the password must be ASCII") from None
        except OSError as error:
            raise _error_class(error)(f"{server.host}: {error!r}") from None


def _error_class(error: OSError) -> type[WorkError]:
    """SMTP's replies from 500 on are permanent."""
    replies = getattr(error, "recipients", {"": (getattr(error, "smtp_code", 0), "")})
    if any(code < 500 for code, _ in replies.values()):
        return WorkError
    return LoginRefused if isinstance(error, smtplib.SMTPAuthenticationError) else RefusedForGood
