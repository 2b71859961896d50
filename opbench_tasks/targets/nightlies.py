"""Maps a commit on PyTorch's `nightly` branch to the commit of `main` that it was made from.

The branch has one commit a day, which holds all the day's changes and names the commit of `main` in
its subject.
"""

import logging
import re
from dataclasses import replace

from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.commands import git, run_for

_SUBJECT = re.compile(r"nightly release \(([0-9a-f]{40})\)")
_NIGHTLY_WHEEL = re.compile(r"\.dev\d{8}")
_FETCH_S = 30


def commit_on_main(target: Target, checkout: str, commit: str) -> str:
    """If `commit` is a nightly release commit, return the commit of `main` that it was made from.

    Return any other commit unchanged.
    """
    subject = git(target, checkout, "log", "-1", "--format=%s", "--end-of-options", commit)
    return found[1] if (found := _SUBJECT.search(subject)) else commit


def with_main_commit(build: Build, repository: str) -> Build:
    """Return the build with `main_commit` set, if its torch is a nightly wheel.

    This fetches the nightly commit's message from `repository`. If that fails, the build is
    returned unchanged.
    """
    commit = build.torch_commit or ""
    is_nightly = _NIGHTLY_WHEEL.search(build.torch_version) and re.fullmatch("[0-9a-f]{40}", commit)
    if build.main_commit or not is_nightly:
        return build
    try:
        with scratch_folder("commit") as folder:
            git(asker := Target("torch"), folder, "init", "--quiet", "--bare")
            git(asker, folder, "remote", "add", "origin", repository)
            fetch = ["git", "fetch", "--quiet", "--depth=1", "--filter=tree:0", "origin", commit]
            run_for(asker, "git", fetch, str(folder), {"GIT_TERMINAL_PROMPT": "0"}, _FETCH_S)
            return replace(build, main_commit=commit_on_main(asker, str(folder), commit))
    except WorkError as error:
        logging.getLogger("opbench").warning(
            "Cannot look up the commit of main, so links will name nightly commits: %s", error
        )
        return build
