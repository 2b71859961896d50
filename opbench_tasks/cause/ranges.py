"""Lists the builds to bisect, in order, as targets that are not yet installed."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.base.secrets import REFERENCE, holds_a_secret
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.commands import git, pip_beside, run_pip
from opbench_tasks.targets.entries import SECRET_REFUSED
from opbench_tasks.targets.nightlies import commit_on_main
from opbench_tasks.targets.resolve import read_commits, resolve
from opbench_tasks.targets.trees import AUTOMATIC_BUILD


def of_versions(like: Target, package: str, span: str, index: str | None = None) -> list[Target]:
    """List a target for each version of `package` in `span`, a range written GOOD..BAD.

    Their other settings are copied from the target `like`.
    """
    if index and holds_a_secret(index):
        raise UsageError(f"--index {SECRET_REFUSED}")
    if index:
        is_path = "://" not in index and not REFERENCE.fullmatch(index)
        like = replace(like, index=Path(index).absolute().as_uri() if is_path else index)
    if not re.fullmatch(r"\w[\w.-]*", package):
        raise UsageError(f"{package!r} is not the name of a package")
    good, bad = _ends("--versions", span)
    versions = [good, *_versions_between(like, package, good, bad), bad]
    return [_with_version(like, package, version) for version in versions]


def of_commits(like: Target, repository: Path, span: str, build: str | None) -> list[Target]:
    """List a target for each commit of `repository` in `span`, a range written GOOD..BAD.

    They are built with the command `build`, or else with the build step of `like`. If neither
    exists, they are built in the same way as a git ref that is given as a target.
    """
    try:
        checkout = git(like, repository, "rev-parse", "--show-toplevel").strip()
        verify = "rev-parse", "--verify", "--end-of-options"
        good, bad = (
            _on_main(like, checkout, git(like, checkout, *verify, f"{end}^{{commit}}").strip())
            for end in _ends("--commits", span)
        )
    except WorkError as error:
        why = str(error).rpartition("\n")[2]
        raise UsageError(f"{span} is not a range of commits in {repository}: {why}") from None
    own = [path for path in like.checkouts if Path(path).resolve() == Path(checkout)]
    if not (build or (like.build and own)):
        if like.build:
            raise UsageError("--commits needs --build: a command that installs the checkout")
        like = replace(like, build=AUTOMATIC_BUILD, build_folder=str(repository.resolve()))
    checkout = own[0] if own else checkout
    like = replace(like, checkouts=tuple(dict.fromkeys([*like.checkouts, checkout])))
    like = replace(resolve(like), commits=read_commits(like))
    if build:
        like = replace(like, build=build, build_folder=checkout)
    commits = [good, *_commits_after(like, checkout, good, bad)]
    return [_with_commit(like, checkout, commit) for commit in commits]


def between(good: Build, bad: Build) -> list[Target]:
    """List targets that lead from the build `good` to `bad`, changing one thing at a time.

    The requirements step through their versions first, and then the checkouts through their
    commits.
    """
    path, new = [good.target], _versions(bad.target)
    for package, version in _versions(good.target).items():
        if package in new and Version(version) < Version(new[package]):
            later = [*_versions_between(good.target, package, version, new[package]), new[package]]
            path += [_with_version(path[-1], package, one) for one in later]
    built_checkouts = good.target.checkouts if good.target.build else ()
    for checkout in built_checkouts:
        ends = [
            b.target.commits.get(Path(checkout).name, "").partition("+")[0] for b in (good, bad)
        ]
        if all(ends) and ends[0] != ends[1]:
            ends = [_on_main(good.target, checkout, end) for end in ends]
            commits = _commits_after(good.target, checkout, *ends)
            path += [_with_commit(path[-1], checkout, commit) for commit in commits]
    ends_named = [replace(build.as_target(), name=str(build)) for build in (good, bad)]
    last = path[-1].name if len(path) > 1 else ends_named[1].name
    return [ends_named[0], *path[1:-1], replace(ends_named[1], name=last)]


def _ends(flag: str, span: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(.+?)\.\.\.?(.+)", span)):
        raise UsageError(f"{flag} takes a range, GOOD..BAD, and not {span!r}")
    return match[1], match[2]


def _versions_between(like: Target, package: str, good: str, bad: str) -> list[str]:
    try:
        first, last = (Version(Version(end).public) for end in (good, bad))
    except InvalidVersion as error:
        raise UsageError(f"--versions: {error}") from None
    if Version(good) >= Version(bad):
        raise UsageError(f"the good version comes first, but {good} is not before {bad}")
    like = replace(like, pre=like.pre or first.is_prerelease or last.is_prerelease)
    said = run_pip(like, [*pip_beside(like), "index", "versions"], package)
    listed = said.partition("Available versions: ")[2].partition("\n")[0].split(", ")
    public = {Version(Version(version).public) for version in listed}
    return [str(version) for version in sorted(public) if first < version < last]


def _with_version(like: Target, package: str, version: str) -> Target:
    named = [(text, _parsed(text)) for text in like.requirements]
    own = [r for _, r in named if r and canonicalize_name(r.name) == canonicalize_name(package)]
    extras = f"[{','.join(sorted(own[0].extras))}]" if own and own[0].extras else ""
    wanted = f"{package}{extras}=={version}"
    return replace(
        like,
        name=wanted,
        requirements=(wanted, *(text for text, parsed in named if parsed not in own)),
        packages=tuple(dict.fromkeys([*like.packages, *({package} - {"torch"})])),
        pins=(),
        sources="",
        cloned=bool(like.build and like.commits),
    )


def _versions(resolved: Target) -> dict[str, str]:
    found = filter(None, map(_parsed, resolved.requirements))
    return {each.name: exact.version for each in found for exact in each.specifier}


def _parsed(requirement: str) -> Requirement | None:
    try:
        return Requirement(requirement)
    except InvalidRequirement:  # The requirement is a wheel or a URL.
        return None


def _on_main(like: Target, checkout: str, commit: str) -> str:
    if (found := commit_on_main(like, checkout, commit)) != commit:
        try:
            git(like, checkout, "cat-file", "-e", found)
        except WorkError:
            why = f"the nightly {commit[:12]} was cut from {found[:12]}, which {checkout} lacks"
            raise UsageError(f"{why}: fetch its main branch") from None
    return found


def _commits_after(like: Target, checkout: str, good: str, bad: str) -> list[str]:
    """List the first-parent commits after `good` up to `bad`, so a merged branch is one build."""
    span = ["--first-parent", "--reverse", f"{good}..{bad}"]
    if commits := git(like, checkout, "rev-list", *span).split():
        return commits
    raise UsageError(f"the good commit comes first, but {bad[:12]} is not after {good[:12]}")


def _with_commit(like: Target, checkout: str, commit: str) -> Target:
    commits = like.commits | {Path(checkout).name: commit}
    return replace(like, name=commit, commits=commits, cloned=True, sources="")
