import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path

import boto3
import httpx
import hypothesis
import psutil
import pytest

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


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test may meet the user's servers, credentials or settings."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "PREFECT_", "OPBENCH_")):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", str(home / "none"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "none"))
        patch.setenv("PREFECT_HOME", str(home))
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("XDG_CACHE_HOME", str(home))
        yield


@pytest.fixture(scope="session")
def tool(request):
    def need(path, what):
        if not path or not Path(path).exists():
            stop = pytest.fail if request.config.getoption("--require-tools") else pytest.skip
            stop(f"needs {what}, which `make tools` installs")
        return str(path)

    return need


@pytest.fixture(scope="session")
def minio(tool):
    return tool(shutil.which("minio") or ROOT / ".tools/s3/bin/minio", "MinIO")


@pytest.fixture(scope="session")
def old_torch(tool):
    return tool(ROOT / ".tools/old-torch/bin/python", "torch 1.10 on Python 3.9")


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition, timeout_s=90):
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if value := condition():
                    return value
            time.sleep(0.1)
        pytest.fail(f"still not so after {timeout_s} s")

    return wait


@pytest.fixture(scope="session")
def s3_server(minio, free_port, wait_until, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    secret = secrets.token_hex(12)
    options = {"ROOT_USER": "tests", "ROOT_PASSWORD": secret, "UPDATE": "off", "BROWSER": "off"}
    with subprocess.Popen(
        [minio, "server", "data", "--address", address, "--certs-dir", "certs", "--quiet"],
        cwd=folder,
        env=os.environ | {f"MINIO_{name}": value for name, value in options.items()},
    ) as server:
        try:
            wait_until(lambda: httpx.get(f"http://{address}/minio/health/cluster").is_success)
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": "tests",
                "AWS_SECRET_ACCESS_KEY": secret,
            }
        finally:
            server.kill()


@pytest.fixture
def s3_location(s3_server, monkeypatch):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    bucket = f"b{secrets.token_hex(6)}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return f"s3://{bucket}/some/prefix"


@pytest.fixture(scope="session")
def write_benchmark():
    """Writes a benchmark file, whose own lines start at line 5, after the usual imports."""

    def write(path, source):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(source))
        return path

    return write


@pytest.fixture
def opbench(tmp_path):
    def run(*arguments, status=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "opbench", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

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


class Index:
    """A package index in a folder. Each package is one module."""

    def __init__(self, folder):
        self.folder, self.url = folder, folder.as_uri()

    def add(self, name, version, source, requires=None, files=None):
        wheel = self.folder / name / f"{name}-{version}-py3-none-any.whl"
        wheel.parent.mkdir(parents=True, exist_ok=True)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        info = {
            "METADATA": metadata + f"Requires-Dist: {requires}\n" * bool(requires),
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        contents = {f"{name}-{version}.dist-info/{file}": text for file, text in info.items()}
        with zipfile.ZipFile(wheel, "w") as archive:
            for file, text in {f"{name}.py": source, **contents, **(files or {})}.items():
                archive.writestr(file, text)
        links = [f'<a href="{file.name}">{file.name}</a>' for file in wheel.parent.glob("*.whl")]
        (wheel.parent / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
        return wheel


@pytest.fixture
def index(tmp_path, monkeypatch):
    """pip sees no other index, and none of the user's settings."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return Index(tmp_path / "index")
