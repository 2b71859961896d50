"""Each file of infra/ before its own tool."""

import json
import os
import re
import secrets
import subprocess
from contextlib import suppress
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import ClientError

import opbench as api
from infra.s3.worker_key import WORKER, grant_workers
from infra.s3_server import client, free_ports
from infra.services import Services
from opbench_tasks.base.errors import WorkError
from opbench_tasks.pipeline.bisection import add_to_alert
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.layout import BISECTIONS
from opbench_tasks.store.store import Store
from opbench_tasks.tools.doctor.setup import check_store

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_the_dockerfile(validator):
    assert run(validator("dockerfile-utils"), "lint", INFRA / "Dockerfile").stdout == ""


def test_compose_needs_passwords_and_publishes_on_loopback_alone(validator):
    command = [validator("docker-compose"), "-f", INFRA / "compose.yaml", "--env-file", os.devnull]
    command += ["--profile=gpu", "config", "--format=json"]
    passwords = {f"{name}_PASSWORD": "typed" for name in ("PREFECT", "S3", "S3_WORKER", "POSTGRES")}
    for name in passwords:
        assert name in run(*command, status=1, env=passwords | {name: ""}).stderr
    services = json.loads(run(*command, env=passwords | {"S3_PASSWORD": "root's"}).stdout)
    services = services["services"]
    holders = [name for name, service in services.items() if "root's" in str(service)]
    assert holders == ["deploy", "parent-worker", "s3"]
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", ())} == {
        "127.0.0.1"
    }
    assert services["prefect"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"] == "opbench:typed"
    assert [name for name, service in services.items() if "profiles" in service] == ["gpu-worker"]
    assert [n for n, s in services.items() if s.get("image") == "opbench" and "build" in s] == [
        "prefect"
    ]


def test_a_real_api_server_takes_the_manifests(validator, tmp_path, wait_until):
    services, token = Services(tmp_path), secrets.token_hex()
    client, peer, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    (tmp_path / "tokens").write_text(f"{token},tests,1,system:masters\n")
    run("openssl", "genrsa", "-out", tmp_path / "key", "2048")
    etcd = [f"--{kind}-client-urls=http://{client}" for kind in ("listen", "advertise")]
    flags = [f"--etcd-servers=http://{client}", "--cert-dir=certs", "--token-auth-file=tokens"]
    flags += ["--bind-address=127.0.0.1", f"--secure-port={api.partition(':')[2]}"]
    flags += ["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    flags += ["--watch-cache=false"]  # It needs a later etcd.
    flags += [
        f"--service-account-{f}" for f in ("key-file=key", "signing-key-file=key", "issuer=x")
    ]
    kubectl = [validator("kubectl"), f"--server=https://{api}", f"--token={token}"]
    kubectl += [
        f"--certificate-authority={tmp_path}/certs/apiserver.crt",
        "--tls-server-name=kubernetes",
    ]
    kubectl += [f"--kubeconfig={os.devnull}", f"--cache-dir={tmp_path}/cache"]
    try:
        services.start("etcd", [validator("etcd"), *etcd, f"--listen-peer-urls=http://{peer}"], {})
        services.start("api", [validator("kube-apiserver"), *flags], {})
        ask = [*kubectl, "get", "namespace", "default"]
        wait_until(lambda: subprocess.run(ask, capture_output=True).returncode == 0)
        applied = run(*kubectl, "apply", "--validate=strict", "-k", INFRA / "kubernetes", "-ojson")
        sets = [i for i in json.loads(applied.stdout)["items"] if i["kind"] == "StatefulSet"]
        pods = {}
        for item in sets:
            spec = item["spec"]["template"]["spec"] | {"volumes": [{"name": "cache"}]}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
            subprocess.run([*kubectl, "create", "serviceaccount", "default"], capture_output=True)
            made = run(
                *kubectl, "create", "--dry-run=server", "-f-", "-ojson", input=json.dumps(pod)
            )
            pods[item["metadata"]["name"]] = json.loads(made.stdout)
    finally:
        for name in "api", "etcd":
            services.kill(name)
    for name in "opbench-cpu", "opbench-gpu":
        requests = pods[name]["spec"]["containers"][0]["resources"]["requests"]
        assert pods[name]["status"]["qosClass"] == "Guaranteed" and requests["cpu"].isdecimal()
    assert requests["nvidia.com/gpu"] == "1"


def test_the_systemd_unit(validator, tmp_path):
    unit = tmp_path / "opbench-worker@opbench-cpu.service"
    text = (INFRA / "systemd/opbench-worker@.service").read_text()
    unit.write_text(re.sub(r"/opt/opbench/bin/prefect", "/bin/true", text))  # It must exist.
    assert run(validator("systemd-analyze"), "verify", "--man=no", unit).stderr == ""


def test_the_s3_permissions_suffice_and_allow_no_more(s3_servers, opbench, monkeypatch):
    _, aws = s3_servers("minio")

    def become(role, without=None):
        monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
        for name, value in aws.items():
            monkeypatch.setenv(name, value)
        policy = (INFRA / f"s3/{role}.json").read_text()
        policy = policy.replace(without, "elsewhere/") if without else policy
        ids = {"RoleArn": "arn:aws:iam::0:role/unused", "RoleSessionName": role}
        keys = boto3.Session().client("sts").assume_role(**ids, Policy=policy)["Credentials"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
        monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
        return Store(location)

    monkeypatch.setenv("OPBENCH_STORE", location := "s3://opbench/store")
    monkeypatch.setenv("OPBENCH_TIMING__PROCESSES", "1")
    become("parent")
    [shard] = json.loads(opbench("stage", "plan", "--operators=abs", "--device=cpu").stdout)
    store, run_id = become("worker"), shard["run_id"]
    opbench("stage", "shard", run_id, 0)
    add_to_alert(store, "3f9c01ab", [], BISECTIONS)
    assert "with a worker's rights only" in next(check_store(load_settings())).found
    for key in f"runs/{run_id}/plan.json", "decisions/a.json", "site/a", "results/a", "index/a":
        with pytest.raises(WorkError, match="AccessDenied"):
            store.files.write(key, b"")
    store = become("parent")
    opbench("stage", "report", run_id)
    opbench("compact")
    assert [decision.subject for decision in store.read_decisions()[0]] == ["3f9c01ab"]
    assert [*store.files.sizes("incoming")] == ["incoming/writable"]
    with pytest.raises(WorkError, match="AccessDenied"):
        store.files.delete(["opbench.json"])
    assert [check.status for check in check_store(load_settings())] == ["ok"]
    for folder in "incoming/", "index/":
        become("parent", without=folder)
        check = next(check_store(load_settings()))
        assert check.status == "failed" and f"s3:DeleteObject on store/{folder}" in check.found
    store = become("analyst")
    assert opbench("report").stdout.startswith("Nothing new to act on: 2 new cases")
    assert len(api.results(location)) == 2
    with pytest.raises(WorkError, match="AccessDenied"):
        store.open_for_writing()


def test_the_workers_key_has_their_permissions_on_the_stores_that_it_is_given(s3_servers):
    _, aws = s3_servers("minio")
    keys = "a/incoming/x", "b/c/incoming/x", "a/runs/x", "a/site/incoming/x", "store/incoming/x"

    def worker(password):
        return client(aws | {"AWS_ACCESS_KEY_ID": WORKER, "AWS_SECRET_ACCESS_KEY": password})

    def writable(password):
        written, s3 = [], worker(password)
        for key in keys:
            with suppress(ClientError):
                s3.put_object(Bucket="opbench", Key=key, Body=b"")
                written.append(key)
        return written

    grant_workers(aws, ["s3://opbench/a"], "first password")
    assert writable("first password") == ["a/incoming/x"]
    grant_workers(aws, ["s3://opbench/a", "s3://opbench/b/c/"], None)
    assert writable("first password") == ["a/incoming/x", "b/c/incoming/x"]
    grant_workers(aws, ["s3://opbench/b/c"], "second password")
    assert (writable("first password"), writable("second password")) == ([], ["b/c/incoming/x"])
    with pytest.raises(ClientError, match="AccessDenied"):
        worker("second password").delete_object(Bucket="opbench", Key="b/c/incoming/x")
    with pytest.raises(SystemExit, match="needs 8 characters"):
        grant_workers(aws, ["s3://opbench/a"], "short")
