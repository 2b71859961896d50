import contextlib
import functools
import gc
import logging
import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import time
from collections import defaultdict
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from unittest import mock

import httpx
import hypothesis
import psutil
import pytest

from infra.browser import chromium
from infra.package_index import Index
from infra.s3_server import BUCKET, PROGRAMS, TOOLS, free_ports, start_s3, takes_files
from infra.services import Services
from opbench._cli import main
from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.measure.target import Target
from opbench_tasks.store.records import Batch, Plan, Shard, new_run_id
from opbench_tasks.targets import install

ROOT = Path(__file__).parent.parent
HEADER = """\
import os, sys, time, torch
import operator_benchmark as op_bench
ONE = op_bench.cross_product_configs(tags=["short"])
"""

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-tools", action="store_true", help="fail where a tool is missing")
    parser.addoption("--whole-week", action="store_true", help="rehearse with real installs")
    parser.addoption("--histories", type=int, default=50, help="random histories of a track")
    parser.addoption("--history-seed", type=int, default=0, help="chooses those histories")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is slow if it needs a program beside Python, or installs something."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        servers = PROGRAMS.keys() & {parameters.get("store"), parameters.get("s3_server")}
        if servers or {"tool", "index", "repository"} & {*item.fixturenames}:
            item.add_marker("slow")
        if "stack" in item.fixturenames:  # These share one worker, and so one stack.
            item.add_marker(pytest.mark.xdist_group("stack"))
        elif "browser" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("browser"))
        elif "seaweedfs" in servers:
            item.add_marker(pytest.mark.xdist_group("seaweedfs"))
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    """Spare the garbage collector its walks through torch, Prefect and pandas."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, and the tests of the store write many thousands of small files."""
    with mock.patch.object(os, "fsync", lambda descriptor: None):
        yield


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test may meet the user's servers, credentials, settings or locks."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "PREFECT_", "OPBENCH_", "GITHUB_", "SLACK_", "SMTP_")):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", str(home / "none"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "none"))
        patch.setenv("PREFECT_HOME", str(home))
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("GIT_ALLOW_PROTOCOL", "file")
        patch.setenv("XDG_CACHE_HOME", str(home))
        patch.setenv("OPBENCH_TIMING__LOCK_FOLDER", str(home / "locks"))
        yield


@pytest.fixture(scope="session", autouse=True)
def pip_is_installed_once(tmp_path_factory):
    """`venv` takes three seconds to install pip, so each further environment gets a copy of it."""
    run_for = install.run_for

    @functools.cache
    def with_pip(python):
        folder = tmp_path_factory.mktemp("with_pip")
        subprocess.run([python, "-m", "venv", folder], check=True)
        return folder

    def run(target, step, command, *more):
        if step != "venv" or "--without-pip" in command:
            return run_for(target, step, command, *more)
        said = run_for(target, step, [*command, "--without-pip"])
        first, folder = with_pip(command[0]), Path(command[-1])
        shutil.copytree(first / "lib", folder / "lib", dirs_exist_ok=True)
        for script in first.glob("bin/pip*"):
            copy = Path(shutil.copy(script, folder / "bin"))
            copy.write_text(script.read_text().replace(str(first), str(folder)))
        return said

    with mock.patch.object(install, "run_for", run):
        yield


@pytest.fixture(scope="session")
def tool(request):
    def need(path, what):
        if not path or not Path(path).exists():
            stop = pytest.fail if request.config.getoption("--require-tools") else pytest.skip
            stop(f"needs {what}: see CONTRIBUTING.md")
        return str(path)

    return need


@pytest.fixture(scope="session")
def s3_program(tool):
    def find(kind):
        name = PROGRAMS[kind]
        return tool(shutil.which(name) or TOOLS / name, kind)

    return find


@pytest.fixture(scope="session")
def old_torch(tool):
    return tool(ROOT / ".tools/old-torch/bin/python", "torch 1.10 on Python 3.9")


@pytest.fixture(scope="session")
def free_port():
    return lambda: free_ports(1)[0]


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition, timeout_s=90, every_s=0.1):
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if value := condition():
                    return value
            time.sleep(every_s)
        pytest.fail(f"still not so after {timeout_s} s")

    return wait


@pytest.fixture(scope="session")
def s3_servers(s3_program, free_port, tmp_path_factory):
    """Gives the services and the AWS settings of each kind, started when first asked for."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def get(kind):
            services = Services(tmp_path_factory.mktemp(kind))
            stack.callback(services.kill, "s3")
            return services, start_s3(services, s3_program(kind), free_port())

        yield get


@pytest.fixture
def s3_server(request, s3_servers, monkeypatch):
    """MinIO, unless the test's parameter `s3_server` names another."""
    services, aws = s3_servers(getattr(request, "param", "minio"))
    for name, value in aws.items():
        monkeypatch.setenv(name, value)
    yield services
    services.revive()
    services.wait_for("s3", lambda: takes_files(aws))


@pytest.fixture
def s3_location(s3_server):
    return f"s3://{BUCKET}/{secrets.token_hex(6)}/some/prefix"


@pytest.fixture(scope="session")
def write_benchmark():
    """Writes a benchmark file, whose own lines start at line 5, after the usual imports."""

    def write(path, source):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(source))
        return path

    return write


def _checked(done, status):
    assert done.returncode == status, done.stderr + done.stdout
    assert "Traceback" not in done.stderr
    return done


def _asking_prefect_here():
    """A command asks in a second process, to save an import that the tests have made already."""
    from prefect.settings import Settings

    return contextlib.nullcontext(functools.cache(lambda: bool(Settings().api.url)))


@pytest.fixture
def opbench(tmp_path, capfd):
    """Runs a command in this process, which has imported most of what the command needs."""

    def run(*arguments, status=0, env=None):
        capfd.readouterr()
        with (
            contextlib.chdir(tmp_path),
            mock.patch.dict(os.environ, env or {}),
            mock.patch.object(sys, "argv", ["opbench", *map(str, arguments)]),
            mock.patch.multiple(logging.getLogger("opbench"), handlers=[], propagate=True),
            mock.patch("opbench_flows.local.asking_for_server", _asking_prefect_here),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        done = subprocess.CompletedProcess(arguments, ended.value.code, *capfd.readouterr())
        return _checked(done, status)

    return run


@pytest.fixture
def opbench_process(tmp_path):
    """Runs a command in a process of its own. Prefect reads its settings only once in each."""

    def run(*arguments, status=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "opbench", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,  # Only ends a hang.
        )
        return _checked(done, status)

    return run


@pytest.fixture(scope="session")
def alive():
    def check(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return check


@pytest.fixture
def quick():
    """Timing settings for tests that are not about the times."""
    return {"processes": 2, "rounds": 3, "block_ms": 0.2}


@pytest.fixture
def index(tmp_path, monkeypatch):
    """pip sees no other index, and none of the user's settings."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return Index(tmp_path / "index")


class Repository:
    """A git checkout of one module, ops.py."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.git("init", "-qb", "main")

    def git(self, *arguments):
        author = "-c", "user.name=t", "-c", "user.email=t@example.invalid"
        command = ["git", "-C", self.folder, *author, *arguments]
        return subprocess.check_output(command, text=True).strip()

    def write(self, files):
        """Write the files, by their paths. None deletes one."""
        for name, text in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(textwrap.dedent(text))

    def commit(self, source=None, **files):
        self.write(files if source is None else {"ops.py": source})
        self.git("add", ".")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")


class Environment:
    """A virtual environment that sees the tests' packages, and has a few of its own."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.python, [self.site] = folder / "bin/python", folder.glob("lib/*/site-packages")
        start = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        (self.site / "tests.pth").write_text(start)

    def install(self, name, files, version="1"):
        """Record the files as an installer would."""
        (record := self.site / f"{name}-{version}.dist-info").mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}")
        (record / "RECORD").write_text("".join(f"{path},,\n" for path in files))
        for path, text in files.items():
            (self.site / path).parent.mkdir(exist_ok=True)
            (self.site / path).write_text(text)

    def install_editable(self, folder):
        flags = "-q", "--no-build-isolation", "--no-deps", "--no-index", "-e", folder
        subprocess.run([self.python, "-m", "pip", "install", *flags], check=True)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "source")


@pytest.fixture
def add_run():
    """Stores an invented run. Each case maps to its time, a status, or None for a lost row.

    The part of a case's name before a colon is its operator.
    """
    days = count()

    def add(store, outcomes, selection=None, track="nightly", broken_files=(), plan=(), **columns):
        size = 1 if len(outcomes) < 100 else 100  # Of a batch.
        started_at = datetime(2026, 1, 30, tzinfo=UTC) + timedelta(days=next(days))
        names = {n: columns.get("case_name", n) for n in outcomes}
        cases = [
            Case(n, name, n.partition(":")[0], "cpu", "forward", "short", {"M": "8"}, "f.py", n)
            for n, name in names.items()
        ]
        batches = [
            Batch(number=n, op=cases[n].op, device="cpu", cases=cases[n : n + size])
            for n in range(0, len(cases), size)
        ]
        plan = Plan(
            run_id=new_run_id(started_at),
            started_at=started_at,
            track=track,
            selection=selection or Selection(),
            broken_files=list(broken_files),
            shards=[Shard(number=0, pool="pool", batches=batches)],
            **{"target": Target(), **dict(plan)},
        )
        store.write_plan(plan)
        common = dict.fromkeys(["target", "build_id", "testbed", "method_version"], "x") | {
            "run_id": plan.run_id,
            "started_at": started_at,
            "track": track,
            "pool": "pool",
            "threads": 1,
            "duration_s": 1,
            "allocator": "fixed",
            "pinned_cores": [],
            "torch_version": "2.13.0",
            "versions": {},
        }
        rows = defaultdict(list)
        for number, (case, outcome) in enumerate(zip(cases, outcomes.values(), strict=True)):
            if isinstance(outcome, str):
                row = {"status": outcome, "error": f"it was {outcome}"}
            elif outcome is not None:
                samples = [[outcome * factor] for factor in (0.99, 1, 1, 1.01)]
                row = {"status": "ok", "median_us": outcome, "samples_us": samples, "inputs": ""}
            else:
                continue
            rows[number - number % size].append(common | asdict(case) | row | columns)
        for number, own in rows.items():
            store.write_results(plan.run_id, number, own)
        return plan.run_id

    return add


@pytest.fixture
def alerts_shown(tool):
    """The text of the alerts on a dashboard, given as its HTML."""
    program = tool(shutil.which("chromium"), "Chromium")

    def shown(html):
        with chromium(program) as browser:
            page = browser.new_page()
            page.set_content(html)
            return page.wait_for_selector("#alerts:has(article)").inner_text()

    return shown
