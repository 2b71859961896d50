"""Files under an S3 prefix. The endpoint and credentials come from the usual AWS settings."""

import base64
import functools
import hashlib
import mimetypes
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.awsrequest import AWSRequest
from botocore.config import Config

from opbench_tasks.base.errors import StoreDown, WorkError

_CONFIG = Config(
    connect_timeout=5,  # Short enough for an unreachable store to be reported within the minute.
    read_timeout=15,
    retries={"mode": "standard"},
    max_pool_connections=16,
    # Some servers refuse the HTTP trailer in which botocore would send a checksum.
    request_checksum_calculation="when_required",
)
_MAX_KEYS_PER_DELETE = 1000  # S3's limit for one request.
# The pause before each attempt, since a cloud machine's credential service may drop a request.
_CREDENTIAL_PAUSES_S = 0, 0.5, 2


class S3Files:
    def __init__(self, location: str) -> None:
        self._location = location
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")

    def read(self, key: str) -> bytes | None:
        return self._get(key)

    def read_piece(self, key: str, start: int, size: int) -> bytes:
        if (data := self._get(key, Range=f"bytes={start}-{start + size - 1}")) is None:
            raise FileNotFoundError(key)
        return data

    def write(self, key: str, data: bytes) -> None:
        with self._client("written") as client:  # A single put is atomic.
            client.put_object(**self._upload(key, data))

    def create(self, key: str, data: bytes) -> bool:
        with self._client("written") as client:
            try:
                client.put_object(**self._upload(key, data), IfNoneMatch="*")
            except exceptions.ClientError as error:
                if _status(error) in (409, 412):
                    return False
                # These mean that the server does not support IfNoneMatch.
                if _status(error) not in (400, 501):
                    raise
                client.put_object(**self._upload(key, data))
        return True

    def names(self, folder: str, prefix: str = "") -> list[str]:
        start, keys = f"{self._prefix}{folder}/", []
        for page in self._pages(Prefix=start + prefix, Delimiter="/"):
            keys += [entry["Key"] for entry in page.get("Contents", [])]
            keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
        return sorted(key.removeprefix(start).rstrip("/") for key in keys)

    def sizes(self, folder: str, prefix: str = "") -> dict[str, int]:
        return {
            entry["Key"].removeprefix(self._prefix): entry["Size"]
            for page in self._pages(Prefix=f"{self._prefix}{folder}/{prefix}")
            for entry in page.get("Contents", [])
            # Some tools create such empty objects to stand for folders.
            if not entry["Key"].endswith("/")
        }

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _MAX_KEYS_PER_DELETE):
            some = keys[start : start + _MAX_KEYS_PER_DELETE]
            with self._client("cleared of old files") as client:
                reply = client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": self._prefix + k} for k in some], "Quiet": True},
                )
                for error in reply.get("Errors", []):
                    raise ValueError(f"{error['Code']} for s3:DeleteObject on {error['Key']}")

    def _get(self, key: str, **more: str) -> bytes | None:
        with self._client("read") as client:
            try:
                reply = client.get_object(Bucket=self._bucket, Key=self._prefix + key, **more)
            except client.exceptions.NoSuchKey:
                return None
            return bytes(reply["Body"].read())

    def _pages(self, **wanted: str) -> list[Any]:
        with self._client("read") as client:
            return [
                *client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, **wanted)
            ]

    def _upload(self, key: str, data: bytes) -> dict[str, object]:
        # A browser needs the content type to display the dashboard.
        kind = mimetypes.guess_type(key)[0] or "application/octet-stream"
        return {
            "Bucket": self._bucket,
            "Key": self._prefix + key,
            "Body": data,
            "ContentType": kind,
        }

    @functools.cached_property
    def _settings(self) -> frozenset[tuple[str, str]]:
        """The environment variables that affect the client, which is cached by them."""
        aws = (pair for pair in os.environ.items() if pair[0].startswith("AWS_"))
        return frozenset(
            [*aws, *(p for p in os.environ.items() if p[0].lower().endswith("_proxy"))]
        )

    @contextmanager
    def _client(self, verb: str) -> Iterator[Any]:
        try:
            yield _client_for(self._settings)
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise (StoreDown if _is_transient(error) else WorkError)(
                f"the store {self._location} cannot be {verb}: {error}. "
                "Check the bucket, AWS_ENDPOINT_URL and the AWS credentials"
            ) from error


@functools.cache
def _client_for(_settings: object) -> Any:
    """Create one client per set of environment variables. It refreshes expiring credentials."""
    session = botocore.session.get_session()  # It imports faster than boto3.
    # Leave timestamps as text. They are unused, and parsing them takes half of a listing's time.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    for pause_s in _CREDENTIAL_PAUSES_S:
        time.sleep(pause_s)
        if session.get_credentials():
            client = session.create_client("s3", config=_CONFIG)
            client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
            return client
    raise exceptions.NoCredentialsError


def _add_md5(request: AWSRequest, **_: object) -> None:
    """Add the Content-MD5 header that older servers require. botocore sends only a CRC32."""
    md5 = hashlib.md5(request.data or b"", usedforsecurity=False).digest()
    del request.headers["Content-MD5"]  # Otherwise the next line would add a second header.
    request.headers["Content-MD5"] = base64.b64encode(md5).decode()


def _status(error: exceptions.ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


def _is_transient(error: Exception) -> bool:
    if isinstance(error, exceptions.ClientError):
        return _status(error) >= 500 or _status(error) == 429 or "RequestTimeout" in str(error)
    connection_errors = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    )
    return isinstance(error, (*connection_errors, exceptions.CredentialRetrievalError))
