"""The one comment of `opbench compare --comment`, on the pull request of a job of Actions."""

import json
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opbench_probe.protocol import digest
from opbench_tasks.base.errors import OpbenchError, UsageError, WorkError
from opbench_tasks.base.secrets import masked
from opbench_tasks.outputs.post.github import JOB_SUMMARY, GitHubSender, add_to_job_summary
from opbench_tasks.outputs.post.secrets import Secrets
from opbench_tasks.settings.destinations import GitHub

_OF_THE_JOB = ("GITHUB_WORKFLOW", "GITHUB_JOB", "GITHUB_ACTION", "MATRIX_INDEX")
_MOST_CHARS = 65_000  # A comment holds 65,536.
_log = logging.getLogger("opbench")


@dataclass(frozen=True)
class PullRequest:
    repository: str | None
    number: int | None  # None in a job that a push has started.

    @classmethod
    def of_this_job(cls) -> "PullRequest":
        number = None
        with suppress(KeyError, OSError, ValueError, TypeError):
            event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
            number = int((event.get("pull_request") or event["issue"])["number"])
        found = cls(os.environ.get("GITHUB_REPOSITORY"), number)
        if not ((found.repository and found.number) or os.environ.get(JOB_SUMMARY)):
            raise UsageError(
                "--comment needs a job of GitHub Actions, with its GITHUB_REPOSITORY, "
                "GITHUB_EVENT_PATH and GITHUB_TOKEN. Elsewhere, take --format markdown"
            )
        return found

    def tell(self, text: str) -> None:
        """Where no comment can be written, the job's summary gets the text."""
        # Each job has a comment of its own, or the last one would hide what the others found.
        job = digest(*map(os.environ.get, _OF_THE_JOB))
        cut = text if len(text) <= _MOST_CHARS else text[:_MOST_CHARS].rpartition("\n")[0] + "\n\n…"
        try:
            if not (self.repository and self.number):
                raise WorkError("this job has no pull request")
            destination = GitHub(kind="github", repository=self.repository)
            sender = GitHubSender(destination, Secrets(_no_block).reveal)
            sender.keep_comment(self.number, f"<!-- opbench compare {job[:8]} -->", cut)
        except (OpbenchError, ValueError) as error:
            _log.warning("No comment was written: %s", masked(str(error)))
            with suppress(KeyError, OSError):
                add_to_job_summary(text)
                _log.warning("The job's summary has it instead")


def _no_block(name: str) -> str:
    raise WorkError(f"the block {name} cannot be read here")
