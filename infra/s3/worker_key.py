"""Creates the MinIO user for the CPU and GPU workers, with the permissions in worker.json.

Run it with the AWS settings of MinIO's root user. If S3_WORKER_PASSWORD is not set, it only updates
which stores the existing user may access.
"""

import argparse
import io
import json
import os
import sys
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from opbench_tasks.settings.sources import load_settings

WORKER = "opbench-worker"  # The user's name, which is also its access key id and its policy's name.
_SHORTEST_PASSWORD = 8  # MinIO skips a user with a shorter password, but still reports success.


def grant_workers(aws: Mapping[str, str], stores: Iterable[str], password: str | None) -> None:
    """Allow the workers' MinIO user to access `stores`, and create it if `password` is given.

    This sends the same request as `mc admin cluster iam import`, so no MinIO client is needed.
    """
    files: dict[str, object] = {"policies": {WORKER: _policy(stores)}}
    if password:
        if len(password) < _SHORTEST_PASSWORD:
            sys.exit(f"S3_WORKER_PASSWORD needs {_SHORTEST_PASSWORD} characters or more")
        files["users"] = {WORKER: {"secretKey": password, "status": "enabled"}}
        files["user_mappings"] = {WORKER: {"version": 1, "policy": WORKER}}
    with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(f"iam-assets/{name}.json", json.dumps(content))
    url = f"{aws['AWS_ENDPOINT_URL']}/minio/admin/v3/import-iam"
    request = AWSRequest("PUT", url, data=body.getvalue())
    root = Credentials(aws["AWS_ACCESS_KEY_ID"], aws["AWS_SECRET_ACCESS_KEY"])
    S3SigV4Auth(root, "s3", aws["AWS_DEFAULT_REGION"]).add_auth(request)
    reply = httpx.put(url, content=body.getvalue(), headers=dict(request.headers), timeout=60)
    if not reply.is_success:
        sys.exit(f"MinIO did not make the workers' key: {reply.status_code} {reply.text}")


def _policy(stores: Iterable[str]) -> dict[str, Any]:
    """Repeat the statements of worker.json, which names s3://opbench/store, for each store."""
    text, statements = Path(__file__).with_name("worker.json").read_text(), []
    for store in stores:
        if not store.startswith("s3://"):
            sys.exit(f"the store must be s3://BUCKET/PREFIX, not {store}")
        place = store.removeprefix("s3://").strip("/")
        own = text.replace(":opbench/store/", f":{place}/")
        own = own.replace(':opbench"', f':{place.partition("/")[0]}"')
        statements += json.loads(own)["Statement"]
    return dict(json.loads(text), Statement=statements)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", help="by default the store of the settings")
    named = parser.parse_args().stores or [load_settings().store]
    grant_workers(os.environ, named, os.environ.get("S3_WORKER_PASSWORD"))
