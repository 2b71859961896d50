"""An S3 server on loopback: MinIO or SeaweedFS."""

import contextlib
import secrets
import socket
from pathlib import Path
from typing import TYPE_CHECKING

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from infra.services import Services

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

# Where `make tools` installs the servers.
TOOLS = Path(__file__).absolute().parents[1] / ".tools/s3/bin"
PROGRAMS = {"minio": "minio", "seaweedfs": "weed"}
BUCKET = "opbench"


def start_s3(services: Services, program: str, port: int) -> dict[str, str]:
    """Start an S3 server, wait until BUCKET accepts files, and return its AWS settings."""
    user, secret = "opbench", secrets.token_hex(20)
    aws = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    if program.endswith("minio"):
        options = {"ROOT_USER": user, "ROOT_PASSWORD": secret, "UPDATE": "off", "BROWSER": "off"}
        flags = ["minio", f"--address=127.0.0.1:{port}", "--certs-dir=certs"]
        env = {f"MINIO_{name}": value for name, value in options.items()}
    else:
        ports = ["master.port", "volume.port", "filer.port"]
        ports += [f"{name}.grpc" for name in [*ports, "s3.port"]]
        flags = [f"-{name}={free}" for name, free in zip(ports, free_ports(7), strict=True)]
        flags += ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", f"-s3.port={port}"]
        flags += ["-s3.port.iceberg=0", "-master.telemetry=false", "-volume.max=0"]
        flags += ["-master.volumeSizeLimitMB=64", "-volume.preStopSeconds=0"]
        env = aws
    services.start("s3", [program, "server", *flags], env)
    services.wait_for("s3", lambda: takes_files(aws))
    return aws


def takes_files(aws: dict[str, str]) -> bool:
    s3 = client(aws)
    with contextlib.suppress(BotoCoreError, ClientError):
        if BUCKET not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket=BUCKET)
        # A new SeaweedFS accepts one file, and then delays the next until it is about 15 s old.
        return all(s3.put_object(Bucket=BUCKET, Key="ready", Body=b"ready") for _ in range(3))
    return False


def client(aws: dict[str, str]) -> "S3Client":
    return boto3.Session().client(
        "s3",
        endpoint_url=aws["AWS_ENDPOINT_URL"],
        aws_access_key_id=aws["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=aws["AWS_SECRET_ACCESS_KEY"],
        config=Config(retries={"total_max_attempts": 1}),
    )


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]
