"""Decides whether what a store names may be run here. Whoever can write there has chosen it.

It may if the settings name it, apart from versions and commits, or have named it on this machine
before; or if a person has agreed to it here.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import UsageError
from opbench_tasks.measure.target import Target
from opbench_tasks.settings.model import Settings

_VERSION = r"[\w.+!*-]+"
_WHEEL = re.compile(r"([^/]+?)-[^/]+\.whl$")
# Whoever chooses a version or a commit must not get an option, an address or a path in with it.
_PIN = re.compile(rf"\w[\w.-]*=={_VERSION}( # [0-9a-f]*)?")
_COMMIT = re.compile(r"[0-9a-f]+(\+[0-9a-f]+)?")
_BUILT_IN = re.compile(r"(\w+/)*\w+\.py")  # A relative path leads into opbench's own files.


class NotTrusted(UsageError):
    def __init__(self, recipes: list[str]) -> None:
        self.recipes = recipes
        super().__init__(
            f"the store names what these settings do not, so it is not run: {'; '.join(recipes)}."
            " If it is yours, give the settings that target or suite"
        )


def require_trusted(
    settings: Settings, targets: Iterable[Target] = (), files: Iterable[str] = ()
) -> None:
    named, known, unknown = [*_named_targets(settings)], list[str](), list[str]()
    for target in targets:
        _require_plain_versions(target)
        is_named = any(_is_a_version_of(target, one) for one in named)
        (known if is_named else unknown).append(_recipe(target))
    for file in dict.fromkeys(file for file in files if not _BUILT_IN.fullmatch(file)):
        (known if _is_in_the_suite(settings, file) else unknown).append(_file_recipe(file))
    trust(settings, known)
    if refused := [r for r in dict.fromkeys(unknown) if not _note_of(settings, r).exists()]:
        raise NotTrusted(refused)


def require_trusted_baseline(settings: Settings, target: Target) -> None:
    """It is only run, and no index is asked for other versions, so being installed is enough."""
    _require_plain_versions(target)
    if not settings.cache.has_installed(target):
        require_trusted(settings, [target])


def trust_what_was_planned(
    settings: Settings, targets: Iterable[Target], files: Iterable[str]
) -> None:
    own = {file for file in files if not _BUILT_IN.fullmatch(file)}
    trust(settings, [*map(_recipe, targets), *map(_file_recipe, own)])


def trust(settings: Settings, recipes: Iterable[str]) -> None:
    """Remember them on this machine."""
    for recipe in recipes:
        with suppress(OSError):  # It then has to be named again.
            if not (note := _note_of(settings, recipe)).exists():
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(f"{recipe}\n")


def _note_of(settings: Settings, recipe: str) -> Path:
    return settings.cache.home / "trusted" / "".join(digest(recipe, half) for half in (0, 1))


def _named_targets(settings: Settings) -> Iterator[Target]:
    names = {None, settings.target, settings.baseline, settings.anchor, *settings.targets}
    for pool in None, *settings.pools:
        for name in names - {"none"}:
            with suppress(UsageError):  # A slip in a name is told where that name is used.
                yield settings.target_named(name, pool)


def _is_a_version_of(stored: Target, named: Target) -> bool:
    """Resolving puts a commit for a branch, and drops a requirement whose marker is false."""
    sources = {
        _source_of(one, revision) for one in named.requirements for revision in ("[^@]*", "")
    }
    is_alike = _recipe(replace(stored, requirements=())) == _recipe(replace(named, requirements=()))
    return is_alike and {*map(_source_of, stored.requirements)} <= sources


def _recipe(target: Target) -> str:
    """Put into words, fit for a terminal, all that decides which programs a target runs."""
    fields = {
        "python": target.python,
        "env": dict(sorted(target.env.items())),
        "requirements": sorted({*map(_source_of, target.requirements)}),
        "index": target.index,
        "extra_indexes": [*target.extra_indexes],
        "build": target.build,
        "build_folder": target.build_folder,
        "checkouts": [*target.checkouts],
        "imports": [*target.imports],
    }
    given = ", ".join(f"{name} = {value!a}" for name, value in fields.items() if value)
    return f"a target with {given or 'no settings'}"


def _file_recipe(file: str) -> str:
    return f"the benchmark file {file!a}"


def _source_of(requirement: str, revision: str = "[0-9a-f]{7,64}") -> str:
    """Say where a requirement comes from, in the same words before and after it is resolved."""
    with suppress(InvalidRequirement):
        if not (parsed := Requirement(requirement)).url and not requirement.endswith(".whl"):
            extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
            return f"{canonicalize_name(parsed.name)}{extras}"
        requirement = parsed.url or requirement
    url, _, marks = (
        Path(requirement).as_uri() if requirement[0] == "/" else requirement
    ).partition("#")
    folder = "".join(re.findall(r"subdirectory=[^&]*", marks))
    if re.match(r"\w+\+", url):  # A repository, and maybe its commit.
        return re.sub(rf"(://[^/]*/.*)@{revision}$", r"\1", url) + (folder and f"#{folder}")
    return _WHEEL.sub(r"\1-*.whl", url) + (folder and f"#{folder}")


def _require_plain_versions(target: Target) -> None:
    copy = target.expected and target.expected.copy
    odd = [pin for pin in target.pins if not _PIN.fullmatch(pin)]
    odd += [own for own in [*target.commits.values(), copy or "0"] if not _COMMIT.fullmatch(own)]
    odd += [
        own
        for own in target.requirements
        if not own or re.search(r"(?i)%2f|%5c|\\|\n", own.rpartition("/")[2])
    ]
    if odd:
        raise UsageError(f"the stored target {target.name!r} has {odd[0]!a} for a version")


def _is_in_the_suite(settings: Settings, file: str) -> bool:
    path = Path(os.path.normpath(file))
    is_stored = "://" not in settings.store and path.is_relative_to(settings.store)
    return not is_stored and any(path.is_relative_to(os.path.normpath(e)) for e in settings.suite)
