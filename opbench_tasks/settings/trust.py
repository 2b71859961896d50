"""Decides whether a target or benchmark file that is named in the store may be run here.

Anyone who can write to the store can name any program there. So a stored target or file is run only
if the settings name it too (versions and commits may differ), if the settings have named it on this
machine before, or if a person has approved it on this machine.

A "recipe" is the description of a target or file that the person is shown. Approvals are kept under
the recipe's digest, so rewording a recipe would lose them.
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
# Stored versions and commits must match these, so that none can smuggle in an option, URL or path.
_PIN = re.compile(rf"\w[\w.-]*=={_VERSION}( # [0-9a-f]*)?")
_COMMIT = re.compile(r"[0-9a-f]+(\+[0-9a-f]+)?")
_BUILT_IN = re.compile(r"(\w+/)*\w+\.py")  # A relative path is one of the built-in suite's files.


class NotTrusted(UsageError):
    def __init__(self, recipes: list[str]) -> None:
        self.recipes = recipes
        super().__init__(
            "the store names code that is not in your settings, so it was not run: "
            f"{'; '.join(recipes)}. If you trust it, add that target or suite to your settings"
        )


def require_trusted(
    settings: Settings, targets: Iterable[Target] = (), files: Iterable[str] = ()
) -> None:
    """Raise NotTrusted unless all these targets and benchmark files may be run."""
    named, known, unknown = [*_named_targets(settings)], list[str](), list[str]()
    for target in targets:
        _require_plain_versions(target)
        is_named = any(_is_a_version_of(target, one) for one in named)
        (known if is_named else unknown).append(_recipe(target))
    for file in dict.fromkeys(file for file in files if not _BUILT_IN.fullmatch(file)):
        (known if _is_in_the_suite(settings, file) else unknown).append(_file_recipe(file))
    trust(settings, known)
    if refused := [r for r in dict.fromkeys(unknown) if not _approval_file(settings, r).exists()]:
        raise NotTrusted(refused)


def require_trusted_baseline(settings: Settings, target: Target) -> None:
    """Raise NotTrusted unless the target is trusted, or is already installed in the cache.

    Being installed is enough for a baseline, since it is only run and nothing new is downloaded.
    """
    _require_plain_versions(target)
    if not settings.cache.has_installed(target):
        require_trusted(settings, [target])


def trust_what_was_planned(
    settings: Settings, targets: Iterable[Target], files: Iterable[str]
) -> None:
    """Trust the targets and files of a plan that was made on this machine."""
    users_files = {file for file in files if not _BUILT_IN.fullmatch(file)}
    trust(settings, [*map(_recipe, targets), *map(_file_recipe, users_files)])


def trust(settings: Settings, recipes: Iterable[str]) -> None:
    """Record on this machine that these recipes are trusted."""
    for recipe in recipes:
        with suppress(OSError):  # Without the record, the user is simply asked again.
            if not (note := _approval_file(settings, recipe)).exists():
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(f"{recipe}\n")


def _approval_file(settings: Settings, recipe: str) -> Path:
    return settings.cache.home / "trusted" / "".join(digest(recipe, half) for half in (0, 1))


def _named_targets(settings: Settings) -> Iterator[Target]:
    names = {None, settings.target, settings.baseline, settings.anchor, *settings.targets}
    for pool in None, *settings.pools:
        for name in names - {"none"}:
            with suppress(UsageError):  # An invalid name is reported where it is used.
                yield settings.target_named(name, pool)


def _is_a_version_of(stored: Target, named: Target) -> bool:
    """Return whether the stored target is the named one, apart from versions and commits.

    The stored target has been resolved, which replaces a branch with a commit and drops the
    requirements whose environment markers are false.
    """
    sources = {
        _source_of(one, revision) for one in named.requirements for revision in ("[^@]*", "")
    }
    is_alike = _recipe(replace(stored, requirements=())) == _recipe(replace(named, requirements=()))
    return is_alike and {*map(_source_of, stored.requirements)} <= sources


def _recipe(target: Target) -> str:
    """Describe everything that decides which programs a target runs.

    Control characters and non-ASCII characters are escaped, so the result is safe to print.
    """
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
    """Return a requirement without its version or commit.

    The result is the same before and after the requirement is resolved. `revision` is the pattern
    of what is removed after the `@` of a repository's URL.
    """
    with suppress(InvalidRequirement):
        if not (parsed := Requirement(requirement)).url and not requirement.endswith(".whl"):
            extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
            return f"{canonicalize_name(parsed.name)}{extras}"
        requirement = parsed.url or requirement
    url, _, marks = (
        Path(requirement).as_uri() if requirement[0] == "/" else requirement
    ).partition("#")
    folder = "".join(re.findall(r"subdirectory=[^&]*", marks))
    if re.match(r"\w+\+", url):  # A repository's URL, which may end in a commit.
        return re.sub(rf"(://[^/]*/.*)@{revision}$", r"\1", url) + (folder and f"#{folder}")
    return _WHEEL.sub(r"\1-*.whl", url) + (folder and f"#{folder}")


def _require_plain_versions(target: Target) -> None:
    """Refuse a target whose stored versions could pass options or paths to pip or git."""
    copy = target.expected and target.expected.copy
    invalid = [pin for pin in target.pins if not _PIN.fullmatch(pin)]
    invalid += [
        text for text in [*target.commits.values(), copy or "0"] if not _COMMIT.fullmatch(text)
    ]
    invalid += [
        text
        for text in target.requirements
        if not text or re.search(r"(?i)%2f|%5c|\\|\n", text.rpartition("/")[2])
    ]
    if invalid:
        raise UsageError(
            f"the stored target {target.name!r} was not run, because it has the invalid version, "
            f"commit or requirement {invalid[0]!a}. Check whether the store has been damaged or "
            "edited"
        )


def _is_in_the_suite(settings: Settings, file: str) -> bool:
    path = Path(os.path.normpath(file))
    is_stored = "://" not in settings.store and path.is_relative_to(settings.store)
    return not is_stored and any(path.is_relative_to(os.path.normpath(e)) for e in settings.suite)
