"""Files under an S3 prefix. The endpoint and credentials come from the usual AWS settings."""

import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import boto3
from botocore import exceptions
from botocore.config import Config
from pyarrow.fs import FileSystem, S3FileSystem

from opbench_tasks.base.errors import StoreDown, WorkError

# Short enough for an unreachable store to be reported within the minute.
_CONFIG = Config(connect_timeout=5, read_timeout=15, retries={"mode": "standard"})
_MOST_DELETED = 1000  # By one request.


class S3Files:
    def __init__(self, location: str) -> None:
        self._location = location
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        with self._explained("reached"):
            self._session = boto3.Session()
            self._client = self._session.client("s3", config=_CONFIG)

    def read(self, key: str) -> bytes | None:
        with self._explained("read"):
            try:
                reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
            except self._client.exceptions.NoSuchKey:
                return None
            return reply["Body"].read()

    def write(self, key: str, data: bytes) -> None:
        kind = mimetypes.guess_type(key)[0] or "application/octet-stream"  # For a browser.
        with self._explained("written"):  # A single put is atomic.
            self._client.put_object(
                Bucket=self._bucket, Key=self._prefix + key, Body=data, ContentType=kind
            )

    def names(self, folder: str, prefix: str = "") -> list[str]:
        start = f"{self._prefix}{folder}/"
        keys = []
        with self._explained("read"):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=start + prefix, Delimiter="/"):
                keys += [entry["Key"] for entry in page.get("Contents", [])]
                keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
        return sorted(key.removeprefix(start).rstrip("/") for key in keys)

    def sizes(self, folder: str) -> dict[str, int]:
        with self._explained("read"):
            pages = self._client.get_paginator("list_objects_v2")
            return {
                entry["Key"].removeprefix(self._prefix): entry["Size"]
                for page in pages.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/")
                for entry in page.get("Contents", [])
                if not entry["Key"].endswith("/")  # Some tools mark folders so.
            }

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _MOST_DELETED):
            some = keys[start : start + _MOST_DELETED]
            with self._explained("cleared of old files"):
                reply = self._client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": self._prefix + k} for k in some], "Quiet": True},
                )
                for error in reply.get("Errors", []):
                    raise ValueError(f"{error['Code']} for s3:DeleteObject on {error['Key']}")

    def arrow(self) -> tuple[FileSystem, str]:
        """Give Arrow boto3's endpoint and credentials, or it would look for its own elsewhere."""
        with self._explained("reached"):
            region = self._client.head_bucket(Bucket=self._bucket).get("BucketRegion")
            credentials = self._session.get_credentials()
            assert credentials
            keys, endpoint = credentials.get_frozen_credentials(), self._client.meta.endpoint_url
        on_aws = re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com", endpoint)  # Any region.
        filesystem = S3FileSystem(  # type: ignore[call-arg]
            access_key=keys.access_key,
            secret_key=keys.secret_key,
            session_token=keys.token,
            region=region or self._client.meta.region_name,
            endpoint_override=None if on_aws else endpoint,
            tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE"),
        )
        return filesystem, f"{self._bucket}/{self._prefix}".rstrip("/")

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
