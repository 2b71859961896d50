"""What compose.yaml describes, without containers: its commands and variables, as plain processes.

Each service has a home of its own, and runs as a user who cannot write to the installation.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import httpx
import pytest

from infra.s3_server import free_ports
from infra.services import Services
from tests.stand_ins import Slack

ROOT = Path(__file__).parents[2]
NOBODY = 65534
CONFIG = """
store = "s3://opbench/store"
device = "cpu"
timing = { processes = 1, rounds = 3, inspect = false }
post.team.kind = "slack"
"""
pytestmark = pytest.mark.xdist_group("compose")


class Compose(Services):
    def __init__(self, folder, program, paths, slack_url):
        super().__init__(folder)
        self.paths, self.ports = (
            paths,
            dict(zip(("4200", "9000", "5432"), free_ports(3), strict=True)),
        )
        names = "PREFECT", "S3", "S3_WORKER", "POSTGRES"
        self.passwords = {f"{name}_PASSWORD": secrets.token_hex(8) for name in names}
        shutil.copy(ROOT / "infra/compose.yaml", folder)
        (folder / "posting.env").write_text(f"SLACK_WEBHOOK_URL={slack_url}\n")
        (folder / "opbench.toml").write_text(CONFIG)
        command = [program, "-f", folder / "compose.yaml", "config", "--format=json"]
        self.services = json.loads(subprocess.check_output(command, env=self.passwords))["services"]
        image = (ROOT / "infra/Dockerfile").read_text().replace("\\\n", " ")
        words = shlex.split(" ".join(re.findall(r"(?m)^ENV (.*)", image)))
        self.of_the_image = dict(word.split("=", 1) for word in words)

    def here(self, name, text):
        """Puts loopback and the service's own folder for the hosts and paths of the containers."""
        text = text.replace("@postgres/", "@postgres:5432/").replace("0.0.0.0", "127.0.0.1")
        text = re.sub(
            r"(?:prefect|s3|postgres|^):(4200|9000|5432)\b",
            lambda found: f"127.0.0.1:{self.ports[found[1]]}",
            text,
        )
        text = re.sub(r"^/home/\w+", str(self.folder / name), text)
        text = text.replace("/opt/opbench/", f"{ROOT}/")
        return text.replace("/etc/opbench.toml", str(self.folder / "opbench.toml"))

    def command(self, name, words=None):
        service, home = self.services[name], self.folder / name
        words = words or [*(service.get("entrypoint") or ()), *service["command"]]
        env = self.of_the_image if service.get("image") == "opbench" else {}
        env = env | service["environment"] | {"PREFECT_SERVER_API_PORT": str(self.ports["4200"])}
        env |= {"HOME": str(home), "TMPDIR": str(home), "PATH": self.paths}
        env |= {
            "OPBENCH_TIMING__LOCK_FOLDER": str(home / "locks"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        home.mkdir(exist_ok=True)
        as_user = []
        if os.geteuid() == 0:  # It may read everything, since Python may lie in root's own home.
            os.chown(home, NOBODY, NOBODY)
            as_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            as_user += ["--inh-caps=-all,+dac_read_search", "--ambient-caps=+dac_read_search"]
            as_user += ["--securebits=+no_setuid_fixup"]
        variables = [f"{key}={self.here(name, value)}" for key, value in env.items()]
        return [
            *as_user,
            "env",
            "-i",
            "-C",
            str(home),
            *variables,
            *(self.here(name, w) for w in words),
        ]

    def up(self, name, words=None):
        self.start(name, self.command(name, words), {})

    def run(self, name, line=None):
        command = self.command(name, line and ["sh", "-ec", line])
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def get(self, port, path):
        return httpx.get(f"http://127.0.0.1:{self.ports[port]}{path}", follow_redirects=True)


@pytest.fixture(scope="module")
def slack():
    with Slack() as service:
        yield service


@pytest.fixture(scope="module")
def compose(validator, tool, s3_program, slack, tmp_path_factory):
    programs = sys.executable, tool(ROOT / ".tools/postgres/bin/postgres", "PostgreSQL")
    paths = [str(Path(program).parent) for program in (*programs, s3_program("minio"))]
    compose = Compose(
        tmp_path_factory.mktemp("compose"),
        validator("docker-compose"),
        os.pathsep.join([*paths, os.defpath]),
        slack.url + slack.PATH,
    )
    try:
        # As the image of PostgreSQL does with those variables.
        compose.run(
            "postgres",
            'echo "$POSTGRES_PASSWORD" > password; '
            "initdb -D data -U $POSTGRES_USER --pwfile password -A scram-sha-256 --no-sync; "
            'echo "create database $POSTGRES_USER" | postgres --single -D data postgres',
        )
        port = str(compose.ports["5432"])
        compose.up("postgres", ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""])
        compose.up("s3")
        compose.up("prefect")
        compose.wait_for("s3", lambda: compose.get("9000", "/minio/health/cluster").is_success)
        compose.wait_for("prefect", lambda: compose.get("4200", "/api/health").is_success)
        compose.run("deploy")
        for worker in "parent-worker", "cpu-worker":
            compose.up(worker)
        yield compose
    finally:
        compose.down()


def test_a_run_goes_from_the_command_to_the_post_and_the_ui_answers(compose, slack):
    parameters = "--param tag=long --param operators=abs,neg"
    compose.run("deploy", f"prefect deployment run opbench/full {parameters} --watch")
    sql = "select distinct op, tag, status from results order by 1"
    found = compose.run("deploy", f"opbench query '{sql}' --format csv")
    assert found.split() == ["op,tag,status", "abs,long,ok", "neg,long,ok"]
    assert slack.bodies[0]["text"].startswith("opbench: Nothing new to act on")

    page = compose.get("4200", "/")
    script = re.search(r'src="([^"]+\.js)"', page.text)[1]
    assert compose.get("4200", script).headers["content-type"].startswith("text/javascript")
    assert compose.get("4200", "/api/admin/version").status_code == 401
    assert compose.get("9000", "/opbench/store/opbench.json").status_code == 403
    processes = compose.running().values()
    assert len(processes) == 5 and all(process.uids().effective for process in processes)
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {ip_address(connection.laddr.ip).is_loopback for connection in listening} == {True}
    logs = "".join(log.read_text() for log in compose.folder.glob("*.log"))
    assert not [secret for secret in (*compose.passwords.values(), slack.PATH) if secret in logs]


def test_a_schedule_really_fires(compose, slack, wait_until):
    schedule = "schedules.often = { cron = '* * * * *', operators = 'abs', track = 'often' }"
    (compose.folder / "opbench.toml").write_text(CONFIG + schedule)
    posted = len(slack.bodies)
    compose.run("deploy")
    wait_until(lambda: len(slack.bodies) > posted, timeout_s=400, every_s=1)
    assert slack.bodies[posted]["text"] == "opbench: Nothing new to act on: 2 new cases"
    assert "`often`" in slack.text(posted)
