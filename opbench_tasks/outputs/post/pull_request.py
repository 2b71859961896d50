"""The one comment of `opbench compare --comment`, on the pull request of a job of Actions."""

import json
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import OpbenchError, UsageError, WorkError
from opbench_tasks.base.secrets import masked
from opbench_tasks.measure.target import Target
from opbench_tasks.outputs.post.github import JOB_SUMMARY, GitHubSender, add_to_job_summary
from opbench_tasks.outputs.post.secrets import Secrets
from opbench_tasks.settings.destinations import GitHub
from opbench_tasks.targets.commands import git
from opbench_tasks.targets.trees import is_a_tree

_OF_THE_JOB = ("GITHUB_WORKFLOW", "GITHUB_JOB", "GITHUB_ACTION", "MATRIX_INDEX")
_MOST_CHARS = 65_000  # A comment holds 65,536.
_log = logging.getLogger("opbench")


@dataclass(frozen=True)
class PullRequest:
    repository: str | None
    number: int | None  # None in a job that a push has started.
    event: dict[str, Any]  # What started the job, as GitHub describes it.

    @classmethod
    def of_this_job(cls) -> "PullRequest":
        number, event = None, {}
        with suppress(KeyError, OSError, ValueError, TypeError):
            event = dict(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()))
            number = int((event.get("pull_request") or event["issue"])["number"])
        found = cls(os.environ.get("GITHUB_REPOSITORY"), number, event)
        if not ((found.repository and found.number) or os.environ.get(JOB_SUMMARY)):
            raise UsageError(
                "--comment needs a job of GitHub Actions, with its GITHUB_REPOSITORY, "
                "GITHUB_EVENT_PATH and GITHUB_TOKEN. Elsewhere, take --format markdown"
            )
        return found

    def require_in(self, candidate: Target) -> None:
        """Refuse a candidate from the repository that lacks the pull request's latest commit.

        Under most events other than `pull_request`, actions/checkout takes the default branch.
        The base would then be compared with itself, and pass.
        """
        if not is_a_tree(candidate) or not (head := self._head()):
            return
        [top] = candidate.checkouts
        own = next(iter(candidate.commits.values()), "HEAD")
        # A shallow clone of GitHub's merge commit lacks the parents, but the commit names them.
        header = git(candidate, top, "cat-file", "commit", own).partition("\n\n")[0]
        if f"parent {head}" in header.splitlines():
            return
        try:
            git(candidate, top, "merge-base", "--is-ancestor", "--end-of-options", head, own)
        except WorkError:
            raise UsageError(
                f"the candidate ({candidate.name}) does not contain the pull request's commit "
                f"{head[:12]}. Start the workflow on `pull_request`, or give actions/checkout "
                "that commit as its `ref`, if you trust the code with the job's secrets"
            ) from None

    def tell(self, text: str) -> None:
        """Write the text as a comment, or to the job's summary if that is not possible."""
        # Each job has a comment of its own, or the last one would hide what the others found.
        job = digest(*map(os.environ.get, _OF_THE_JOB))
        cut = text if len(text) <= _MOST_CHARS else text[:_MOST_CHARS].rpartition("\n")[0] + "\n\n…"
        try:
            if not (self.repository and self.number):
                raise WorkError("this job has no pull request")
            self._sender().keep_comment(self.number, f"<!-- opbench compare {job[:8]} -->", cut)
        except (OpbenchError, ValueError) as error:
            _log.warning("No comment was written: %s", masked(str(error)))
            with suppress(KeyError, OSError):
                add_to_job_summary(text)
                _log.warning("The job's summary has it instead")

    def _head(self) -> str | None:
        """Return the commit that the job is to check, if the event is about a change."""
        if pull_request := self.event.get("pull_request"):
            return str(pull_request.get("head", {}).get("sha", "")) or None
        if earlier_run := self.event.get("workflow_run"):
            return str(earlier_run["head_sha"])
        if self.number and self.event["issue"].get("pull_request"):  # It names no commit.
            try:
                return self._sender().head_of(self.number)
            except OpbenchError as error:
                why = masked(str(error))
                raise WorkError(f"GitHub did not name the pull request's commit: {why}") from None
        return None

    def _sender(self) -> GitHubSender:
        destination = GitHub(kind="github", repository=self.repository)
        return GitHubSender(destination, Secrets(_no_block).reveal)


def _no_block(name: str) -> str:
    raise WorkError(f"the block {name} cannot be read here")
