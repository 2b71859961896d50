"""Addresses for a config or a variant whose real name holds a secret. No torch is imported here.

The parent knows the secrets and makes an alias. A probe resolves it without knowing any. An alias
is made from the texts around the secret, so it cannot confirm a guess, and it stays the same when
the secret changes. Those that differ only in the hidden texts are told apart by their place, such
as `2of3`. The total keeps a machine that declares more of them from timing the wrong one.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from opbench_probe.base.protocol import digest

MASK = "****"
_CONFIG_ALIAS = re.compile(r"(\w+)-(\d+)-(\d+)of(\d+)")
_PLACE = re.compile(r"_\d+of\d+$")


def config_aliases(identities: Mapping[str, Sequence[str]], hidden: int) -> dict[str, str]:
    """Give an alias to each config of a file, by its id. `hidden` has a bit for each text."""
    alike = defaultdict(list)
    for config_id, texts in identities.items():
        shown = [None if hidden >> number & 1 else text for number, text in enumerate(texts)]
        alike[digest(shown)].append(config_id)
    return {
        config_id: f"{shared}-{hidden}-{place}of{len(ids)}"
        for shared, ids in alike.items()
        for place, config_id in enumerate(ids, 1)
    }


def hidden_texts(config_id: str) -> int:
    """Return the `hidden` that an alias was made with, or 0 for an ordinary id."""
    alias = _CONFIG_ALIAS.fullmatch(config_id)
    return int(alias[2]) if alias else 0


def place_suffix(config_id: str) -> str:
    """Return what tells a config's masked name from those that would read the same."""
    alias = _CONFIG_ALIAS.fullmatch(config_id)
    return f"_{alias[3]}of{alias[4]}" if alias and alias[4] != "1" else ""


def variant_alias(name: str, masked: str, names: Collection[str]) -> str | None:
    """Return None if `masked` cannot be that variant's name with parts of it masked."""
    pattern = re.compile(".+".join(map(re.escape, masked.split(MASK))), re.DOTALL)
    alike = [other for other in names if pattern.fullmatch(other)]
    if name not in alike:
        return None
    return f"{masked}_{alike.index(name) + 1}of{len(alike)}" if len(alike) > 1 else masked


def real_variant(asked: str, names: Collection[str]) -> str:
    """Return the name that an alias stands for. Any other text is returned as it is."""
    if MASK not in asked or asked in names:
        return asked
    masked = _PLACE.sub("", asked)
    return next((name for name in names if variant_alias(name, masked, names) == asked), asked)
