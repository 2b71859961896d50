"""Masks secrets in the configs and case names that a probe has listed.

Some of those strings are later sent back to a probe to request a case. They are replaced by aliases
from `opbench_probe.base.aliases`, which any probe can resolve.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from opbench_probe.base.aliases import MASK, config_aliases, place_suffix, variant_alias
from opbench_probe.base.declarations import source_of
from opbench_probe.messages.listing import DeclaredConfig, Naming
from opbench_tasks.base.secrets import is_a_word, masked, secret_finder

_READS_VARIABLES = re.compile(r"\b(environ|getenv)\b")
_WITH_ITS_DEFAULT = re.compile(r"\b(environ\.\w+|getenv)\([^)]*\)(\s+or\s+\S+)?")


@dataclass(frozen=True)
class Config(DeclaredConfig):
    """A declared config with the secrets in its strings masked, and with `identity` cleared."""

    mask: Callable[[str], str]  # Masks the names of this config's cases in the same way.


class _Mask:
    """Masks the secrets in the strings of one config.

    A weak password may be a word that the benchmark also uses, such as `forward`. Such a word is
    not masked, because that would rename the case and reveal the password to every reader.
    """

    def __init__(
        self, config: DeclaredConfig, source: str, secrets_in: Callable[[str], set[str]]
    ) -> None:
        self._secrets_in = secrets_in
        values = config.params.values()
        fixed_words = [config.device, config.tag, "bwdall"]
        fixed_words += [value for value in values if value.startswith("torch.")]
        self._own_words = [_WITH_ITS_DEFAULT.sub("", source), *fixed_words]
        # A word that occurs in the source is normally not masked, with two exceptions. A value that
        # matches an axis name, such as `password`, is masked. So is any match in a file that reads
        # environment variables, since its source may contain the secret as a default.
        axes = " ".join(config.params)
        explaining = fixed_words if _READS_VARIABLES.search(source) else self._own_words
        self._found = {
            secret
            for value in values
            for secret in secrets_in(value)
            if secret in axes or not _is_a_word_of(secret, explaining)
        }

    def __call__(self, text: str) -> str:
        secrets = {
            secret
            for secret in self._secrets_in(text)
            if not _is_a_word_of(secret, self._own_words)
        }
        for secret in sorted(secrets | self._found, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text


def _is_a_word_of(secret: str, texts: list[str]) -> bool:
    return is_a_word(secret) and any(secret in text for text in texts)


def masked_configs(configs: list[DeclaredConfig]) -> list[Config]:
    source, secrets_in = functools.cache(source_of), secret_finder()
    masked_warning = functools.cache(masked)

    @functools.cache
    def aliases(file: str, hidden: int) -> dict[str, str]:
        return config_aliases({c.config_id: c.identity for c in configs if c.file == file}, hidden)

    found = []
    for config in configs:
        file = Path(config.file)
        # The built-in suite, whose paths are relative, reads no secrets.
        mask = _Mask(config, source(file), secrets_in) if file.is_absolute() else _unchanged
        config_id = config.config_id
        if hidden := _bits(mask(text) != text for text in config.identity):
            config_id = aliases(config.file, hidden)[config_id]
        found.append(
            replace(
                Config(**vars(config), mask=mask),
                config_id=config_id,
                identity=(),
                places={mask(name): place for name, place in config.places.items()},
                benchmark=mask(config.benchmark),
                listed_op=config.listed_op and mask(config.listed_op),
                tag=mask(config.tag),
                benchmark_version=mask(config.benchmark_version),
                params={mask(name): mask(value) for name, value in config.params.items()},
                renamed={mask(new): mask(old) for new, old in config.renamed.items()},
                warnings=[masked_warning(warning) for warning in config.warnings],
                stopped_early=config.stopped_early and masked_warning(config.stopped_early),
            )
        )
    return found


def masked_naming(naming: Naming, config: Config, operators: Collection[str]) -> Naming:
    """Return `naming` with the secrets masked in its operator and case names.

    An operator in `operators` is not masked: the user asked for it by name, so the run stores that
    name anyway.
    """
    mask, cases = config.mask, []
    for case in naming.cases:
        variant = shown = case.variant
        if mask(variant) != variant:
            shown = variant_alias(variant, mask(variant), naming.variants) or ""
        shared = case.case_name.removesuffix(f"_{variant}") if variant else case.case_name
        # A pytest id does not end with the variant.
        ending = f"_{shown}" if shared != case.case_name else ""
        name = mask(shared) + place_suffix(config.config_id) + ending
        former_name = case.former_name and mask(case.former_name)
        cases.append(replace(case, case_name=name, variant=shown, former_name=former_name))
    return Naming(naming.op if naming.op in operators else mask(naming.op), cases)


def _unchanged(text: str) -> str:
    return text


def _bits(flags: Iterable[bool]) -> int:
    return sum(flag << number for number, flag in enumerate(flags))
