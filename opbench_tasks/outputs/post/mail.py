"""E-mail, through an SMTP server."""

import smtplib
import ssl
from contextlib import closing, suppress
from email import policy
from email.message import EmailMessage
from email.utils import format_datetime

from opbench_probe.protocol import digest
from opbench_tasks.base.document import Quoted
from opbench_tasks.base.errors import WorkError
from opbench_tasks.outputs.post.sender import Message, News, Sender
from opbench_tasks.settings.destinations import Mail
from opbench_tasks.summary.html import as_html
from opbench_tasks.summary.render import as_text, plain
from opbench_tasks.summary.run import summarise

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_TIMEOUT_S = 30
_SEVEN_BITS = policy.SMTP.clone(cte_type="7bit")  # All that a server must take.


class MailSender(Sender[Mail]):
    def messages(self, news: News) -> list[Message]:
        """Make a mail for each recipient, so that a refusal makes no other get it twice."""
        server, plan, summary = self.destination, news.report.plan, summarise(news.report)
        mail = EmailMessage(_SEVEN_BITS)
        mark = digest(plan.run_id, news.report.edition, server.to, server.operators)
        mail["Subject"] = f"[opbench {plain(Quoted(plan.track))}] {summary.headline}"
        mail["From"], mail["To"] = server.sender, ", ".join(server.to)
        mail["Date"] = format_datetime(plan.started_at)
        mail["Message-ID"] = f"<{mark}@{server.sender.partition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(as_text(summary), cte="quoted-printable")
        mail.add_alternative(as_html(summary), "html", cte="quoted-printable")
        mail.set_boundary(f"=_{mark}")  # Quoted-printable text never holds =_.
        return [Message(f"SMTP {server.host} to {to}", mail.as_string(), to) for to in server.to]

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
                with suppress(OSError):  # It has the message.
                    smtp.quit()
        except UnicodeError:
            raise WorkError("the host, the user and the password must be ASCII") from None
        except OSError as error:
            raise WorkError(f"{server.host}: {error!r}") from None
