"""One HTTP request, tried again only where it is certain that the service did not act on it."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import httpx

from opbench_tasks.base.errors import WorkError
from opbench_tasks.outputs.post.sender import Refused

_REFUSES_ONE_MESSAGE = 400, 404, 410, 413, 422
_ATTEMPTS, _LONGEST_WAIT_S, _TIMEOUT_S = 4, 120, 30


def asked_wait_s(reply: httpx.Response) -> float | None:
    """Return how long the service asks us to wait, or None if the request should not be retried."""
    asked = reply.headers.get("retry-after", "")
    if reply.status_code not in (429, 503):
        return None
    return int(asked) if asked.isdecimal() else 0


def request(
    method: str,
    url: str,
    body: Any = None,
    headers: Mapping[str, str] | None = None,
    wait_s: Callable[[httpx.Response], float | None] = asked_wait_s,
    harmless: Callable[[httpx.Response], bool] = lambda _: False,
) -> httpx.Response:
    pause_s = 0.5
    for attempt in count(1):
        try:
            with _unlogged():
                reply = httpx.request(method, url, json=body, headers=headers, timeout=_TIMEOUT_S)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            problem, asked_s = f"it cannot be reached: {error}", 0.0
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise WorkError("its address is not an http:// or https:// URL") from None
        except httpx.HTTPError as error:
            raise WorkError(f"it gave no answer, and may have taken it: {error!r}") from None
        else:
            if reply.is_success or harmless(reply):
                return reply
            problem = f"it answered {reply.status_code} {reply.text}"
            if (wanted_s := wait_s(reply)) is None:
                raise (Refused if reply.status_code in _REFUSES_ONE_MESSAGE else WorkError)(problem)
            asked_s = wanted_s
        pause_s = max(asked_s, 2 * pause_s)  # GitHub bans a client whose waits do not grow.
        if attempt == _ATTEMPTS or pause_s > _LONGEST_WAIT_S:
            break
        time.sleep(pause_s)
    raise WorkError(problem)


@contextmanager
def _unlogged() -> Iterator[None]:
    """Keep httpx from logging the address, since a webhook's address is a secret."""
    logger = logging.getLogger("httpx")
    was, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was
