"""Files under an S3 prefix. The endpoint and credentials come from the usual AWS settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import boto3
from botocore import exceptions
from botocore.config import Config

from opbench_tasks.errors import StoreDown, WorkError

# Short enough for an unreachable store to be reported within the minute.
_CONFIG = Config(connect_timeout=5, read_timeout=15, retries={"mode": "standard"})


class S3Files:
    def __init__(self, location: str) -> None:
        self._location = location
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        with self._explained("reached"):
            self._client = boto3.Session().client("s3", config=_CONFIG)

    def read(self, key: str) -> bytes | None:
        with self._explained("read"):
            try:
                reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
            except self._client.exceptions.NoSuchKey:
                return None
            return reply["Body"].read()

    def write(self, key: str, data: bytes) -> None:
        with self._explained("written"):  # A single put is atomic.
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data)

    def names(self, folder: str, prefix: str = "") -> list[str]:
        start = f"{self._prefix}{folder}/"
        keys = []
        with self._explained("read"):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=start + prefix, Delimiter="/"):
                keys += [entry["Key"] for entry in page.get("Contents", [])]
                keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
        return sorted(key.removeprefix(start).rstrip("/") for key in keys)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise (StoreDown if _may_pass(error) else WorkError)(
                f"the store {self._location} cannot be {verb}: {error}. "
                "Check the bucket, AWS_ENDPOINT_URL and the AWS credentials"
            ) from error


def _may_pass(error: Exception) -> bool:
    if isinstance(error, exceptions.ClientError):
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return status >= 500 or status == 429 or "RequestTimeout" in str(error)
    cut = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
    return isinstance(error, cut)
