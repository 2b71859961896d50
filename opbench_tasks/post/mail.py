"""E-mail, through an SMTP server."""

import smtplib
import ssl
from contextlib import closing, suppress
from email import policy
from email.message import EmailMessage
from email.utils import format_datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from opbench_probe.protocol import digest
from opbench_tasks.errors import WorkError
from opbench_tasks.post.destination import Destination, Message, News, Reveal, is_news
from opbench_tasks.post.secrets import Secret
from opbench_tasks.settings.schedules import SPLIT
from opbench_tasks.summary.document import Quoted
from opbench_tasks.summary.render import as_html, as_text, plain
from opbench_tasks.summary.run import summarise

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_TIMEOUT_S = 30
_SEVEN_BITS = policy.SMTP.clone(cte_type="7bit")  # All that a server must take.
Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+'=-]+@[A-Za-z0-9.-]+$")]


class Mail(Destination):
    kind: Literal["email"]
    host: str
    port: int | None = Field(None, ge=1, le=65535)
    security: Literal["starttls", "tls", "none"] = "starttls"
    user: str | None = None
    password: Secret = "env:SMTP_PASSWORD"
    sender: Address
    to: Annotated[tuple[Address, ...], SPLIT, Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.user and self.security == "none":
            raise ValueError('with security = "none", the password would travel in the clear')
        return self

    @property
    def needs_secrets(self) -> bool:
        return bool(self.user)

    def messages(self, news: News, reveal: Reveal) -> list[Message]:
        """One for each recipient, so that one who is refused makes no other get it twice."""
        plan, summary = news.report.plan, summarise(news.report)
        mail = EmailMessage(_SEVEN_BITS)
        mark = digest(plan.run_id, news.report.edition, self.to, self.operators)
        mail["Subject"] = f"[opbench {plain(Quoted(plan.track))}] {summary.headline}"
        mail["From"], mail["To"] = self.sender, ", ".join(self.to)
        mail["Date"] = format_datetime(plan.started_at)
        mail["Message-ID"] = f"<{mark}@{self.sender.partition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(as_text(summary), cte="quoted-printable")
        mail.add_alternative(as_html(summary), "html", cte="quoted-printable")
        mail.set_boundary(f"=_{mark}")  # Quoted-printable text never holds =_.
        messages = [Message(f"SMTP {self.host} to {to}", mail.as_string(), to) for to in self.to]
        return messages * is_news(news.report)

    def send(self, message: Message, reveal: Reveal) -> None:
        password = reveal(self.password) if self.user else ""
        where, tls = (self.host, self.port or _PORTS[self.security]), ssl.create_default_context()
        try:
            if self.security == "tls":
                server: smtplib.SMTP = smtplib.SMTP_SSL(*where, timeout=_TIMEOUT_S, context=tls)
            else:
                server = smtplib.SMTP(*where, timeout=_TIMEOUT_S)
            with closing(server):
                if self.security == "starttls":
                    server.starttls(context=tls)
                if self.user:
                    server.login(self.user, password)
                server.sendmail(self.sender, [str(message.key)], message.body)
                with suppress(OSError):  # It has the message.
                    server.quit()
        except UnicodeError:
            raise WorkError("the host, the user and the password must be ASCII") from None
        except OSError as error:
            raise WorkError(f"{self.host}: {error!r}") from None
