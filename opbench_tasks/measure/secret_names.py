"""Takes secrets out of the configs and the names of cases that a probe has listed.

Some of those texts are used again to ask for a case. They are replaced by the aliases of
`opbench_probe.aliases`, which any probe can resolve.
"""

import functools
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from opbench_probe.aliases import MASK, config_aliases, place_suffix, variant_alias
from opbench_probe.declarations import source_of
from opbench_tasks.base.secrets import is_a_word, masked, secret_finder

Config = dict[str, Any]  # As `Session.load` describes one.
Naming = dict[str, Any]  # As `Session.name_cases` gives one.


class _Mask:
    """Masks the texts of one config.

    A poor password may be a word that the benchmark uses for its own ends, such as `forward`.
    Masking that word would rename the case, and would tell every reader what the password is.
    """

    def __init__(self, config: Config, source: str, secrets_in: Callable[[str], set[str]]) -> None:
        self._secrets_in = secrets_in
        values = config["params"].values()
        self._own_words = [source, config["device"], config["tag"], "bwdall"]
        self._own_words += [value for value in values if value.startswith("torch.")]
        # The file names the axis `password`, but that does not explain a value `password`.
        axes = " ".join(config["params"])
        self._found = {
            secret
            for value in values
            for secret in secrets_in(value)
            if secret in axes or not self._is_own_word(secret)
        }

    def __call__(self, text: str) -> str:
        secrets = {secret for secret in self._secrets_in(text) if not self._is_own_word(secret)}
        for secret in sorted(secrets | self._found, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    def _is_own_word(self, secret: str) -> bool:
        return is_a_word(secret) and any(secret in text for text in self._own_words)


def masked_configs(configs: list[Config]) -> list[Config]:
    """Each config gains the `mask` for the names of its cases, and loses its `identity`."""
    source, secrets_in = functools.cache(source_of), secret_finder()
    masked_warning = functools.cache(masked)

    @functools.cache
    def aliases(file: str, hidden: int) -> dict[str, str]:
        identities = {c["config_id"]: c["identity"] for c in configs if c["file"] == file}
        return config_aliases(identities, hidden)

    found = []
    for config in configs:
        file = Path(config["file"])
        # The built-in suite, whose paths are relative, reads no secrets.
        mask = _Mask(config, source(file), secrets_in) if file.is_absolute() else _unchanged
        own = {key: value for key, value in config.items() if key != "identity"}
        own |= {key: own[key] and mask(own[key]) for key in ("benchmark", "listed_op", "tag")}
        own["benchmark_version"] = mask(own["benchmark_version"])
        own["params"] = {mask(name): mask(value) for name, value in own["params"].items()}
        own["renamed"] = {mask(new): mask(old) for new, old in own["renamed"].items()}
        own["warnings"] = [masked_warning(warning) for warning in own["warnings"]]
        own["stopped_early"] = own["stopped_early"] and masked_warning(own["stopped_early"])
        if hidden := _bits(mask(text) != text for text in config["identity"]):
            own["config_id"] = aliases(config["file"], hidden)[config["config_id"]]
        found.append(own | {"mask": mask})
    return found


def masked_naming(naming: Naming, config: Config, operators: Collection[str]) -> Naming:
    """`operators` are those that the user has asked for by name, which the run stores anyway."""
    mask, cases = config["mask"], []
    for case in naming["cases"]:
        variant = shown = case["variant"]
        if mask(variant) != variant:
            shown = variant_alias(variant, mask(variant), naming["variants"])
        shared = case["case_name"].removesuffix(f"_{variant}") if variant else case["case_name"]
        name = mask(shared) + place_suffix(config["config_id"]) + (f"_{shown}" if shown else "")
        former_name = case["former_name"] and mask(case["former_name"])
        cases.append(case | {"case_name": name, "variant": shown, "former_name": former_name})
    op = naming["op"]
    return {"op": op if op in operators else mask(op), "cases": cases}


def _unchanged(text: str) -> str:
    return text


def _bits(flags: Iterable[bool]) -> int:
    return sum(flag << number for number, flag in enumerate(flags))
