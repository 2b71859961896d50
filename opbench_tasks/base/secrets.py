"""Finds the secrets in this process's environment, and masks them in child processes' output."""

import functools
import json
import netrc
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from opbench_probe.base.aliases import MASK
from opbench_probe.messages.wire import Message
from opbench_tasks.base.errors import WorkError

REFERENCE = re.compile(r"env:([A-Za-z_]\w*)")
_SHORTEST = 6  # A secret shorter than this would match ordinary text by chance.
# A truncated text is masked if it ends with at least this many characters of a secret's start.
_SHORTEST_CUT = 8
_SURE_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|(API|ACCESS|PRIVATE)_?KEY)(?!_ID$)(_|$)", re.I
)
_LIKELY_NAME = re.compile(
    r"(^|_)((KEY|PASS|PAT)[_\d]*$|(AUTH|WEBHOOK|DSN|CREDENTIALS?)(?!_ID$)(_|$))|_PWD$", re.I
)
# Matches the credentials in a URL: the part before the host, or a token in the query string. An ssh
# user name is not a secret, and is not matched.
_IN_ADDRESSES = re.compile(
    r"(?<=://)[^/\s\"'@:]*:[^/\s\"']+(?=@)|(?:(?<=http://)|(?<=https://))[^/\s\"']+(?=@)"
    r"|(?:(?<=token=)|(?<=password=)|(?<=secret=)|(?<=signature=)|(?<=[?&]sig=)|(?<=[?&_]key=))"
    r"(?![$*])[^\s&\"';]{6,}",
    re.I,
)
_RANDOM_FOLDER = re.compile(
    r"(?<=/)(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)[A-Za-z0-9]{16,}(?=/)|(?<=/t/)[\w-]{16,}(?=/)"
)
_DTYPE = re.compile(r"(b?float|q?u?int|complex)\d+")
_named: set[str] = set()
_withheld: set[str] = set()


def declare(withheld: Iterable[str], texts: Iterable[str]) -> None:
    """Register the secrets that the settings refer to.

    `withheld` names the environment variables that no child process may inherit. `texts` are values
    from the settings; for each one of the form `env:NAME`, the value of NAME is masked from now on.
    """
    _withheld.clear()
    _withheld.update(withheld)
    _named.update(found[1] for found in map(REFERENCE.fullmatch, texts) if found)


def is_withheld(name: str) -> bool:
    return name in _withheld


def revealed(text: str) -> str:
    """Resolve an `env:NAME` reference to the variable's value, or return other text unchanged.

    A value that has been resolved is masked in output from then on.
    """
    if not (reference := REFERENCE.fullmatch(text)):
        return text
    if not (value := os.environ.get(reference[1])):
        raise WorkError(f"a target names {text}, which is not set on this machine")
    _named.add(reference[1])
    return value


def is_secret(name: str, value: str) -> bool:
    """Guess from its name and value whether an environment variable holds a secret."""
    if _SURE_NAME.search(name):
        return bool(value)
    return bool(_LIKELY_NAME.search(name) and len(value) >= 8 and re.search(r"[\d:+=]", value))


def holds_a_secret(text: str) -> bool:
    """Return whether a setting's text contains credentials, a token in a URL, or a known secret."""
    folders = _RANDOM_FOLDER.findall(" ".join(re.findall(r"https?://\S+", text)))
    # A random token switches between upper case, lower case and digits more often than a name such
    # as Llama3Model70bInstruct does.
    has_token = any(
        len(re.findall(r"[a-z]+|[A-Z]+|\d+", f)) > 0.45 * len(f) or "-" in f for f in folders
    )
    # Deployed settings were checked at deployment. They must not be rejected during a nightly run
    # because they happen to match one worker's environment variables.
    known = [] if "OPBENCH_SETTINGS" in os.environ else _uncommon(_values())
    return has_token or bool(_IN_ADDRESSES.search(text)) or any(value in text for value in known)


def masked(text: str) -> str:
    return _masked(text, _values())


def secret_finder() -> Callable[[str], set[str]]:
    """Return a function that lists the parts of a text that `masked` would hide."""
    values = _values()

    @functools.cache  # The configs of a file repeat most of their strings.
    def secrets_in(text: str) -> set[str]:
        found = (value if value in text else _start_at_the_end(text, value) for value in values)
        return {*filter(None, found), *_IN_ADDRESSES.findall(text)}

    return secrets_in


def is_a_word(secret: str) -> bool:
    """Return whether a secret is an ordinary word, like `forward`, that may occur by chance."""
    return len(secret) < 12 and (secret.isalpha() or bool(_DTYPE.fullmatch(secret)))


def masked_within(value: Any) -> Any:
    """Return a copy of a probe's reply with the secrets masked in all its nested strings.

    The reply is used in later requests, so existing paths are left unchanged, and so are secrets
    that are ordinary words.
    """
    values = _uncommon(_values())

    def walk(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: walk(own) for key, own in item.items()}
        if isinstance(item, list):
            return [*map(walk, item)]
        if isinstance(item, Message):
            return type(item)(**walk(vars(item)))
        if isinstance(item, str) and len(item) >= _SHORTEST:
            own = _masked(item, values)
            return item if own == item or os.access(item.replace("\0", ""), os.F_OK) else own
        return item

    return walk(value)


def pieces_of(value: str) -> set[str]:
    """Return the strings to mask for one secret.

    These are the secret itself, its separate lines, its sensitive parts if it is a URL, and the
    escaped forms of all of these.
    """
    pieces = {value.strip(), *(line.strip() for line in value.splitlines() if len(line) > 15)}
    if address := re.fullmatch(r"\w+://[^/]*(/[^?]*)\??(.*)", value.strip()):
        folders = (name for name in address[1].split("/") if len(name) > 15)
        pieces |= {address[2], *folders, *({address[1]} if address[1] != "/simple/" else ())}
    elif re.fullmatch(r"[\w.-]+:\S+", value):
        pieces.add(value.partition(":")[2])
    pieces |= set(_in_addresses(value))
    encodable = (piece.encode(errors="replace").decode() for piece in pieces - {"/simple"})
    forms = (form for piece in encodable if len(piece) >= _SHORTEST for form in _forms_of(piece))
    return {form for form in forms if len(form) >= _SHORTEST}


def _forms_of(text: str) -> list[str]:
    escaped = [quote(text), quote(text, safe=""), json.dumps(text)[1:-1], repr(text)[1:-1]]
    # Spaces are removed from case names, and punctuation from the operator labels of scripts.
    in_names = [text.replace(" ", ""), re.sub(r"[^\w.-]+", "_", text).strip("_")]
    return [text, *escaped, *in_names]


def _masked(text: str, values: Iterable[str]) -> str:
    for value in values:
        text = text.replace(value, MASK)
        if start := _start_at_the_end(text, value):
            text = text.removesuffix(start) + MASK
    return _IN_ADDRESSES.sub(MASK, text)


def _start_at_the_end(text: str, value: str) -> str:
    """If `text` was cut off in the middle of the secret `value`, return the fragment of the secret
    that `text` ends with.

    Otherwise return an empty string.
    """
    start = text.rfind(value[:_SHORTEST_CUT], -len(value))
    is_cut = start >= 0 and "://" not in value and value.startswith(text[start:])
    return text[start:] if is_cut else ""


def _uncommon(values: Iterable[str]) -> list[str]:
    return [value for value in values if not is_a_word(value)]


def _values() -> list[str]:
    return _values_of(tuple(os.environ.items()), frozenset(_named | _withheld))


@functools.lru_cache(maxsize=1)
def _values_of(variables: tuple[tuple[str, str], ...], named: frozenset[str]) -> list[str]:
    found = [*_in_netrc()]
    for name, value in variables:
        # The value is the path of a file with a secret, and is not secret itself.
        if value.startswith("/") and os.access(value, os.F_OK):
            continue
        found += [value] if name in named or is_secret(name, value) else _in_addresses(value)
        if "INDEX" in name:
            found += _RANDOM_FOLDER.findall(value)
    return sorted({piece for value in found for piece in pieces_of(value)}, key=len, reverse=True)


def _in_addresses(text: str) -> Iterator[str]:
    for found in _IN_ADDRESSES.findall(text):
        user, _, password = found.partition(":")
        if password:
            yield from (found, unquote(password))
        if len(user) > 15 or not password:  # The user name may itself be a token.
            yield from _uncommon([unquote(user)])


def _in_netrc() -> Iterator[str]:
    with suppress(OSError, ValueError, RuntimeError, netrc.NetrcParseError):
        file = os.environ.get("NETRC") or Path.home() / ".netrc"
        yield from (password for *_, password in netrc.netrc(file).hosts.values() if password)
