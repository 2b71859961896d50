"""Aliases for configs and variants whose real names contain a secret. No torch is imported here.

The parent process knows the secrets and makes the alias. A probe resolves the alias without knowing
any secret. An alias is computed only from the texts that hold no secret, so it cannot be used to
confirm a guess, and it stays the same when the secret changes.

Configs that differ only in their hidden texts are told apart by position, such as `2of3`. The total
is included so that a machine that declares more such configs does not time the wrong one.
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
    """Return the alias of each of a file's configs, by config id.

    `identities` has the texts that each config's id is made from. Bit n of `hidden` is set if text
    n contains a secret and must be left out of the alias.
    """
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
    """Return the bit mask of hidden texts that an alias encodes, or 0 for an ordinary config id."""
    alias = _CONFIG_ALIAS.fullmatch(config_id)
    return int(alias[2]) if alias else 0


def place_suffix(config_id: str) -> str:
    """Return a suffix such as `_2of3` if several configs share a masked name, or else ""."""
    alias = _CONFIG_ALIAS.fullmatch(config_id)
    return f"_{alias[3]}of{alias[4]}" if alias and alias[4] != "1" else ""


def variant_alias(name: str, masked: str, names: Collection[str]) -> str | None:
    """Return the alias of the variant `name`, given its name with the secrets masked.

    The alias is `masked`, plus a suffix such as `_2of3` if several of `names` match `masked`.
    Return None if `name` does not match `masked`.
    """
    pattern = re.compile(".+".join(map(re.escape, masked.split(MASK))), re.DOTALL)
    alike = [other for other in names if pattern.fullmatch(other)]
    if name not in alike:
        return None
    return f"{masked}_{alike.index(name) + 1}of{len(alike)}" if len(alike) > 1 else masked


def real_variant(asked: str, names: Collection[str]) -> str:
    """Return the variant in `names` that the alias `asked` stands for, or else `asked` itself."""
    if MASK not in asked or asked in names:
        return asked
    masked = _PLACE.sub("", asked)
    return next((name for name in names if variant_alias(name, masked, names) == asked), asked)
