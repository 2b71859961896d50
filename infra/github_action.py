"""The steps of action.yml: `fetch` gets what the comparison needs, and `run` starts opbench.

It uses only the standard library, since opbench may be installed in another environment.
"""

import base64
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

_FETCH = "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin"
# Listing any case builds the target. These flags override the config, and do not load the user's
# suite.
_BUILD_ONLY = "--suite=built-in", "--operators=abs", "--tag=short", "--device=cpu", "--mode=eager"
# Matches a job's ssh key, or a password or token in a URL.
_OTHER_CREDENTIALS = re.compile(r"^core\.sshcommand\n.*\$RUNNER_TEMP|https?://[^/\s]+@")


def fetch(base: str) -> None:
    """Fetch every git object that the builds will read, since later steps have no credentials."""
    top = Path(_git(Path.cwd(), "rev-parse", "--show-toplevel"))
    commits = [head := _git(top, "rev-parse", "HEAD")]
    if not _is_a_push_to(base):
        is_shallow = _git(top, "rev-parse", "--is-shallow-repository") == "true"
        wanted = [f"+refs/heads/{base}:refs/remotes/origin/{base}", head]
        _git_with_token(top, *_FETCH, *wanted, *(["--unshallow"] if is_shallow else []))
        # If there is no merge base, `opbench compare` reports that later.
        commits += _git(top, "merge-base", f"origin/{base}", head, check=False).split()
    for commit in commits:
        _fetch_files(top, commit)


def run(base: str) -> int:
    if _is_a_push_to(base):
        print(f"Building {base}, so that later pull requests find it in the cache", flush=True)
        command = ["list", "--target=HEAD", *_BUILD_ONLY]
    else:
        command = ["compare", f"origin/{base}", ".", "--suite", os.environ["SUITE"], "--comment"]
        command += os.environ["ARGUMENTS"].split()
    env = os.environ.copy()
    # Only with --comment does opbench withhold the token from the build.
    if "--comment" not in command:
        del env["GITHUB_TOKEN"]
    with _without_persisted_credentials():
        return subprocess.run(["opbench", *command], env=env).returncode


def _is_a_push_to(base: str) -> bool:
    event = os.environ.get("GITHUB_EVENT_NAME"), os.environ.get("GITHUB_REF")
    return event == ("push", f"refs/heads/{base}")


def _fetch_files(repository: Path, commit: str) -> None:
    """Fetch any files of the commit that a partial clone lacks, also in checked-out submodules."""
    empty_tree = _git(repository, "hash-object", "-t", "tree", os.devnull)
    # A diff fetches all the blobs that it lacks in one request.
    _git_with_token(repository, "diff", "--shortstat", empty_tree, commit)
    entries = _git(repository, "ls-tree", "-r", "-z", commit)
    for own_commit, name in re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", entries):
        if ((submodule := repository / name) / ".git").exists():
            if not _git_with_token(submodule, "cat-file", "-t", own_commit, check=False):
                _git_with_token(submodule, *_FETCH, "--depth=1", own_commit)
            _fetch_files(submodule, own_commit)


@contextmanager
def _without_persisted_credentials() -> Iterator[None]:
    """Remove the tokens that actions/checkout left on disk, and restore them after the block.

    That action writes a token into each repository's config, or into a file that the config
    includes.
    """
    with ExitStack() as restore:
        for repository in _repositories():
            for file, key, value in _settings(repository):
                if re.fullmatch(r"http\..*extraheader", key):
                    if not value.lower().startswith("authorization:"):
                        continue
                    restore.callback(file.write_bytes, file.read_bytes())
                    _git(repository, "config", f"--file={file}", "--unset-all", key, check=False)
                elif _OTHER_CREDENTIALS.search(f"{key}\n{value}"):
                    sys.exit(
                        f"opbench: {file} holds the path of an ssh key or a URL with credentials, "
                        "which the code under test could read. Give actions/checkout "
                        "`persist-credentials: false`, and pass a token as this action's `token`"
                    )
        yield


def _repositories() -> Iterator[Path]:
    """Yield every git checkout in the job's workspace, including submodules."""
    for folder, folders, files in os.walk(os.environ.get("GITHUB_WORKSPACE", Path.cwd())):
        if ".git" in folders + files:
            yield Path(folder)
        if ".git" in folders:
            folders.remove(".git")


def _settings(repository: Path) -> Iterator[tuple[Path, str, str]]:
    """Yield the file, key and value of each git setting that is in a file this user can write."""
    listed = _git(repository, "config", "--list", "--show-origin", "-z", check=False)
    for origin, key, value in re.findall(r"([^\0]*)\0([^\n\0]*)\n?([^\0]*)\0", listed):
        file = repository / origin.partition(":")[2]
        if origin.startswith("file:") and os.access(file, os.W_OK):
            yield file, key, value


def _git_with_token(repository: Path, *arguments: str, check: bool = True) -> str:
    """Run git with GITHUB_TOKEN as its credentials, and return its output.

    The token is passed in the environment, so it appears in no file and on no command line.
    """
    server = urlsplit(os.environ.get("GITHUB_SERVER_URL", "https://github.com"))
    home, token = f"{server.scheme}://{server.netloc}/", os.environ["GITHUB_TOKEN"]
    settings = {}
    if not _git(repository, "config", "core.sshCommand", check=False):
        settings[f"url.{home}.insteadOf"] = f"git@{server.hostname}:"  # As actions/checkout does.
    # GitHub refuses a request with two such headers, and the persisted one is known to work.
    persisted = _git(repository, "config", "--get-urlmatch", "http.extraheader", home, check=False)
    if token and not persisted.lower().startswith("authorization:"):
        login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        settings[f"http.{home}.extraheader"] = f"Authorization: Basic {login}"
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(settings)), "GIT_TERMINAL_PROMPT": "0"}
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return _git(repository, *arguments, check=check, **env)


def _git(repository: Path, *arguments: str, check: bool = True, **env: str) -> str:
    command = ["git", "-C", str(repository), *arguments]
    done = subprocess.run(command, env=os.environ | env, capture_output=True)
    if check and done.returncode:
        sys.exit(f"opbench: git {arguments[0]} failed in {repository}:\n{os.fsdecode(done.stderr)}")
    return os.fsdecode(done.stdout).strip()


if __name__ == "__main__":
    if sys.argv[1] == "fetch":
        fetch(os.environ["BASE"])
    else:
        sys.exit(run(os.environ["BASE"]))
