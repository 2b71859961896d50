"""Decides once what "latest" means, so that every shard, on any later night, gets one build."""

import json
import logging
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from opbench_probe.protocol import digest
from opbench_tasks.base.errors import UsageError
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.commands import git, pip_beside, pip_install, run_for

_log = logging.getLogger("opbench")


def resolve(target: Target) -> Target:
    """The target with exact requirements and commits. One that has them stays as it is."""
    if target.expected:
        return target
    pip = pip_beside(target)  # A wrong interpreter is told even if there is nothing to install.
    if not target.requirements or target.pins:
        unread = target.build and not (target.pins or target.commits)
        return replace(target, commits=read_commits(target)) if unread else target
    _log.info("Resolving %s", " ".join(target.requirements))
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [*pip, *pip_install(target)]
        command += ["--dry-run", "--ignore-installed", f"--report={report}"]
        run_for(target, "pip", [*command, "--", *target.requirements])
        found = json.loads(report.read_text(encoding="utf-8"))["install"]
    return replace(
        target,
        requirements=tuple(_exact(item) for item in found if item["requested"]),
        pins=tuple(sorted(map(_pin, found))),
        commits=target.commits if target.cloned else read_commits(target),
    )


def followed(unresolved: Target) -> list[str]:
    """Name the requirements that ask the index for its newest version, and not for a given one."""
    names = []
    for text in unresolved.requirements:
        with suppress(InvalidRequirement):  # A wheel, or a URL.
            wanted = Requirement(text)
            is_exact = any("==" in s.operator and "*" not in s.version for s in wanted.specifier)
            names += [] if wanted.url or is_exact else [str(canonicalize_name(wanted.name))]
    return names


def read_commits(target: Target) -> dict[str, str]:
    """Each checkout's commit, with a mark of its own for any uncommitted change."""
    commits = {}
    for checkout in target.checkouts:
        head = git(target, checkout, "rev-parse", "HEAD").strip()
        changes = git(target, checkout, "diff", "--no-ext-diff", "HEAD")
        commits[Path(checkout).name] = head + (f"+{digest(changes)[:7]}" if changes else "")
    return commits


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
    """A constraint binds only what is needed, so a worker of another platform can follow it.

    The hash is a comment. It tells apart two builds that carry one version.
    """
    return f"{item['metadata']['name']}=={item['metadata']['version']} # {_sha256(item)}"


def _sha256(item: dict[str, Any]) -> str:
    return str(item["download_info"].get("archive_info", {}).get("hashes", {}).get("sha256", ""))
