"""The GitHub action and `--comment`, with real git, a private git server and a stand-in API."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.outputs.post.pull_request import PullRequest
from opbench_tasks.targets.trees import anchored_tree, tree_target
from tests.conftest import ROOT, Repository
from tests.stand_ins import GitHub, GitServer

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
LOGIN = base64.b64encode(f"x-access-token:{GitHub.TOKEN}".encode()).decode()
HEADER = f"AUTHORIZATION: basic {LOGIN}"
QUICK = {
    "OPBENCH_TIMING__PROCESSES": "1",
    "OPBENCH_COMPARE__THRESHOLD_PERCENT": "25",
    "OPBENCH_COMPARE__INSTALLATION_BIAS_PERCENT": "5",
}
OPS = """
import os, time
assert "GITHUB_TOKEN" not in os.environ
def swish():
    end = time.perf_counter() + {} / 1e3
    while time.perf_counter() < end:
        pass
"""
BENCHMARK = "import opbench, ops\n@opbench.benchmark\ndef swish(): return ops.swish"


class Job:
    """A repository whose pull request 7 triples an operator's time, and a runner's job for it."""

    def __init__(self, folder, server, github):
        self.folder, self.server, self.github = folder, server, github
        (folder / "served").mkdir()
        self.origin = Repository(folder / "served/ops")
        (self.origin.folder / "benchmarks").mkdir()
        (self.origin.folder / "benchmarks/b.py").write_text(BENCHMARK)
        self.base = self.origin.commit(OPS.format(0.3))
        self.checkout = folder / "workspace/ops"
        self.env = {
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_API_URL": github.url,
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_REPOSITORY": github.name,
            "GITHUB_SERVER_URL": server.url,
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
            "GITHUB_WORKSPACE": str(folder / "workspace"),
            "GIT_ALLOW_PROTOCOL": "file:http",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "PATH": f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "XDG_CACHE_HOME": str(folder / "cache"),
        }

    def open_pull_request(self):
        self.origin.git("checkout", "-qb", "work")
        self.head = self.github.heads[7] = self.origin.commit(OPS.format(0.9))
        self.origin.git("checkout", "-qb", "merge", "main")
        self.origin.git("merge", "-q", "--no-ff", "-m", "Merge", "work")
        self.start("pull_request", {"pull_request": {"number": 7, "head": {"sha": self.head}}})

    def start(self, name, event, ref="refs/pull/7/merge"):
        (self.folder / "event.json").write_text(json.dumps(event))
        self.env |= {"GITHUB_EVENT_NAME": name, "GITHUB_REF": ref}

    def check_out(self, branch, *flags):
        """Make a shallow clone, and keep no credentials in it."""
        subprocess.run(["rm", "-rf", self.checkout], check=True)
        login = "-c", f"http.extraheader={HEADER}"
        ssh_as_http = "-c", f"url.{self.server.url}/.insteadOf=git@127.0.0.1:"
        clone = "clone", "-q", "--depth=1", f"--branch={branch}", *flags
        command = ["git", *login, *ssh_as_http, *clone, f"{self.server.url}/ops", self.checkout]
        subprocess.run(command, env=os.environ | self.env, check=True)

    def git(self, *arguments):
        return self.origin.git("-C", self.checkout, *arguments)

    def replace_opbench(self, script):
        (self.folder / "bin").mkdir()
        (self.folder / "bin/opbench").write_text(f"#!/bin/sh\n{script}")
        (self.folder / "bin/opbench").chmod(0o755)

    def run(self, status):
        """Run the action's shell steps until one fails. Return what the last one has printed."""
        given = {"base": "main", "arguments": "--tag short", "token": GitHub.TOKEN}
        given = {f"${{{{ inputs.{k} }}}}": v for k, v in (given | {"suite": "benchmarks"}).items()}
        for step in (step for step in ACTION["runs"]["steps"] if "run" in step):
            own = {name: given.get(v, str(v)) for name, v in step.get("env", {}).items()}
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", step["run"]],
                cwd=self.checkout,
                env=os.environ | QUICK | self.env | own,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                break
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def job(tmp_path):
    with GitServer(tmp_path / "served", LOGIN) as server, GitHub() as github:
        yield Job(tmp_path, server, github)


def test_the_action_and_the_workflow_are_valid(tool, tmp_path):
    actionlint = tool(ROOT / ".tools/validators/bin/actionlint", "actionlint")
    workflow = (ROOT / "examples/gate.yml").read_text()
    assert len(workflow.splitlines()) == 10
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    (tmp_path / "action.yml").write_text((ROOT / "action.yml").read_text())
    (tmp_path / ".github/workflows/gate.yml").write_text(
        workflow.replace("OWNER/opbench@main", "./")
    )
    # actionlint reads an action's inputs, and checks steps only where a workflow has them.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (tmp_path / ".github/workflows/steps.yml").write_text(yaml.safe_dump(steps))
    done = subprocess.run([actionlint], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.slow
def test_a_push_fills_the_cache_and_a_pull_request_keeps_one_comment(job):
    def builds():
        return {path.stem for path in job.folder.glob("cache/opbench/environments/*.size")}

    comments = job.github.comments
    job.start("push", {}, "refs/heads/main")
    job.check_out("main")
    job.run(status=0)
    assert len(builds()) == 1 and not comments and not (job.folder / "summary.md").exists()

    comments += [{"id": n, "issue": 7, "body": "A remark"} for n in range(120)]
    job.open_pull_request()
    job.check_out("merge", "--filter=blob:none")
    job.run(status=1)
    assert "# 1 slower" in comments[120]["body"]
    assert len(builds()) == 2

    (job.checkout / "setup.py").write_text("raise SystemExit('it cannot be built')")
    job.run(status=3)
    [comment] = comments[120:]
    assert "Nothing was compared" in comment["body"] and "it cannot be built" in comment["body"]

    job.github.may_write = False
    job.check_out("main")  # As under pull_request_target.
    job.run(status=2)
    assert job.head[:12] in (job.folder / "summary.md").read_text()


@pytest.mark.parametrize("kind", ["pull_request_target", "issue_comment", "workflow_run"])
def test_the_candidate_must_contain_the_pull_request(job, kind, monkeypatch):
    def require_in(ref):
        candidate = tree_target(anchored_tree(ref, str(job.checkout)))
        PullRequest.of_this_job().require_in(candidate)

    job.open_pull_request()
    events = {
        "pull_request_target": {"pull_request": {"number": 7, "head": {"sha": job.head}}},
        "issue_comment": {"issue": {"number": 7, "pull_request": {"url": "unused"}}},
        "workflow_run": {"workflow_run": {"head_sha": job.head}},
    }
    job.start(kind, events[kind])
    for name, value in (job.env | {"GITHUB_TOKEN": GitHub.TOKEN}).items():
        monkeypatch.setenv(name, value)
    for branch in "work", "merge":
        job.check_out(branch)
        require_in(".")
    job.check_out("main")
    with pytest.raises(UsageError, match=f"does not contain .* {job.head[:12]}"):
        require_in(".")
    PullRequest.of_this_job().require_in(Target())  # An environment is no commit.

    job.checkout = job.origin.folder  # It has all the commits, and is two ahead of the head.
    job.origin.commit("later")
    require_in(".")
    with pytest.raises(UsageError, match=r"the candidate \(main\)"):
        require_in("main")
    if kind == "issue_comment":
        job.github.heads.clear()
        with pytest.raises(WorkError, match="did not name the pull request's commit"):
            require_in(".")
        job.start(kind, {"issue": {"number": 7}})  # It is no pull request.
        require_in("main")


@pytest.mark.parametrize("partial", ["blob:none", "tree:0"])
def test_the_bases_files_and_submodules_are_fetched_and_no_token_stays(job, partial):
    def move_submodule(source):
        commit = library.commit(source)
        job.origin.git("update-index", "--add", "--cacheinfo", f"160000,{commit},library")
        return commit

    library = Repository(job.folder / "served/library")
    (job.origin.folder / "library").mkdir()
    modules = '[submodule "library"]\npath = library\nurl = git@127.0.0.1:library'
    (job.origin.folder / ".gitmodules").write_text(modules)
    earlier = move_submodule("earlier")
    base = job.origin.commit("the base's own")
    job.origin.git("branch", "left")
    job.origin.commit("main has moved on")
    job.origin.git("checkout", "-q", "left")
    move_submodule("later")
    job.origin.commit("the change")
    job.check_out("left", f"--filter={partial}", "--recurse-submodules", "--shallow-submodules")
    job.replace_opbench(f"! grep -r -e {LOGIN} -e {GitHub.TOKEN} $GITHUB_WORKSPACE")
    job.run(status=0)
    # This git has no credentials, so it can only show what is present.
    assert job.git("show", f"{base}:ops.py") == "the base's own"
    assert job.git("-C", "library", "show", f"{earlier}:ops.py") == "earlier"


@pytest.mark.parametrize("is_included", [False, True], ids=["checkout v5", "checkout v6"])
def test_a_persisted_token_is_gone_while_opbench_runs(job, is_included):
    job.open_pull_request()
    job.check_out("merge")
    other = Repository(job.folder / "workspace/tools")
    configs = [place / ".git/config" for place in (job.checkout, other.folder)]
    holders = [job.folder / "workspace/credentials ü.config"] if is_included else configs
    for file in holders:
        job.git("config", f"--file={file}", f"http.{job.server.url}/.extraheader", HEADER)
    if is_included:
        for file in configs:
            job.git("config", f"--file={file}", f"includeIf.gitdir:{file.parent}.path", holders[0])
    before = [file.read_text() for file in holders]
    job.replace_opbench(f"grep -r {LOGIN} $GITHUB_WORKSPACE || exit 42")
    job.run(status=42)
    assert [file.read_text() for file in holders] == before


@pytest.mark.parametrize(
    "setting",
    [
        ("core.sshCommand", '"/usr/bin/ssh" -i "$RUNNER_TEMP/key"'),
        ("remote.mirror.url", "https://user:hunter2@example.invalid/ops"),
        ("url.https://hunter2@example.invalid/.insteadOf", "https://example.invalid/"),
    ],
)
def test_other_credentials_are_refused_with_the_remedy(job, setting):
    job.check_out("main")
    job.git("config", *setting)
    job.replace_opbench("exit 0")
    said = job.run(status=1)
    assert "persist-credentials: false" in said and "hunter2" not in said


def test_the_build_of_a_push_gets_no_token(job):
    job.start("push", {}, "refs/heads/main")
    job.check_out("main")
    job.replace_opbench('echo "$1 with [$GITHUB_TOKEN]"')
    assert job.run(status=0).endswith("list with []\n")
    job.start("push", {}, "refs/heads/another")
    assert job.run(status=0).startswith("compare with")
