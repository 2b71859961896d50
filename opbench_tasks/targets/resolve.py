"""Pins a target's requirements and commits once, so that every shard installs the same build."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import git, pip_beside, run_pip

_log = logging.getLogger("opbench")


def resolve(target: Target, downloads: Path | None = None) -> Target:
    """Return the target with exact versions and commits.

    A resolved target is returned unchanged.
    """
    if target.expected:
        return target
    pip = pip_beside(target)  # This reports a bad interpreter even if there is nothing to install.
    if not target.requirements or target.pins:
        unread = target.build and not (target.pins or target.commits)
        return replace(target, commits=read_commits(target)) if unread else target
    _log.info("Resolving %s", " ".join(target.requirements))
    with scratch_folder("resolve") as folder:
        report = Path(folder, "report.json")
        flags = "--progress-bar=off", "--dry-run", "--ignore-installed", f"--report={report}"
        run_pip(target, [*pip, "install"], *flags, "--", *target.requirements, cache=downloads)
        found = json.loads(report.read_text(encoding="utf-8"))["install"]
    return replace(
        target,
        requirements=tuple(_exact(item) for item in found if item["requested"]),
        wheels=hashes_in(found),
        pins=tuple(sorted(map(_pin, found))),
        commits=target.commits if target.cloned else read_commits(target),
    )


def hashes_in(installed: list[dict[str, Any]]) -> dict[str, str]:
    """Map each file name in pip's installation report to the file's SHA-256 hash."""
    names = (unquote(urlsplit(item["download_info"]["url"]).path) for item in installed)
    found = zip((name.rpartition("/")[2] for name in names), map(_sha256, installed), strict=True)
    return {name: sha256 for name, sha256 in found if sha256}


def followed(unresolved: Target) -> list[str]:
    """List the packages that the target requires without an exact version, URL or wheel."""
    names = []
    for text in unresolved.requirements:
        with suppress(InvalidRequirement):  # The requirement is a wheel or a URL.
            wanted = Requirement(text)
            is_exact = any("==" in s.operator and "*" not in s.version for s in wanted.specifier)
            names += [] if wanted.url or is_exact else [str(canonicalize_name(wanted.name))]
    return names


def read_commits(target: Target) -> dict[str, str]:
    """Map each checkout's name to its commit, plus `+DIGEST` if it has uncommitted changes."""
    commits = {}
    for checkout in target.checkouts:
        head = git(target, checkout, "rev-parse", "HEAD").strip()
        changes = git(target, checkout, "diff", "--no-ext-diff", "HEAD")
        commits[Path(checkout).name] = head + (f"+{digest(changes)[:7]}" if changes else "")
    return commits


def is_built_in_place(target: Target) -> bool:
    """Return whether the target is built from its checkouts as they are now.

    If not, it refers to other commits, which are built from clones.
    """
    return not target.cloned and read_commits(target) == target.commits


def _exact(item: dict[str, Any]) -> str:
    name, source = item["metadata"]["name"], item["download_info"]
    if extras := item.get("requested_extras"):
        name += f"[{','.join(extras)}]"
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    if "dir_info" in source:
        raise UsageError(
            f"the folder {source['url']} has no version that could be pinned: install it in the "
            "target's build step, and name it under checkouts"
        )
    marks = [f"subdirectory={source['subdirectory']}"] if "subdirectory" in source else []
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}"
    else:
        url, marks = source["url"], [f"sha256={_sha256(item)}", *marks]
    return f"{name} @ {url}#{'&'.join(marks)}".removesuffix("#")


def _pin(item: dict[str, Any]) -> str:
    """Return the line of a constraints file that pins one package in pip's report.

    A constraint applies only if the package is needed, so workers on other platforms can use the
    same lines. The hash, in a comment, distinguishes two builds with the same version.
    """
    return f"{item['metadata']['name']}=={item['metadata']['version']} # {_sha256(item)}"


def _sha256(item: dict[str, Any]) -> str:
    return str(item["download_info"].get("archive_info", {}).get("hashes", {}).get("sha256", ""))
