"""Requests to an S3 server. Their failures are `OSError`s, as a disk's are."""

import functools
import os
import ssl
from typing import Any, Self

from gridbatch.formats.paths.entries import FileChangedError
from gridbatch.model.values import value

ATTEMPTS = 5
_CONNECT_TIMEOUT_SECONDS = 5
SILENCE_TIMEOUT_SECONDS = 30
_ERROR_BY_STATUS: dict[int, type[OSError]] = {
    403: PermissionError,
    404: FileNotFoundError,
    412: FileChangedError,
    416: FileChangedError,
}


@value
class S3Server:
    """Where the client found S3. Credentials never travel: each machine uses its own."""

    endpoint: str | None
    region: str | None
    """Only the first guess: botocore follows S3's answer to a bucket's own region."""

    @classmethod
    def from_environment(cls) -> Self:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if endpoint and "://" not in endpoint:
            endpoint = f"https://{endpoint}"
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return cls(endpoint or None, region or None)

    def request(self, operation: str, path: str, **arguments: Any) -> dict[str, Any]:
        """Call one of botocore's operations on `bucket/key`, or on `bucket`. It retries."""
        from botocore.exceptions import BotoCoreError, ClientError

        bucket, _, key = path.partition("/")
        if key:
            arguments["Key"] = key
        try:
            return getattr(_client(self), operation)(Bucket=bucket, **arguments)
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") == "NoSuchBucket":
                raise FileNotFoundError(f"there is no bucket s3://{bucket}.") from error
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            raise _ERROR_BY_STATUS.get(status, OSError)(str(error)) from error
        except BotoCoreError as error:
            raise OSError(str(error)) from error

    def credentials(self) -> Any:
        """This machine's keys, or None, for a library that would search for them in its own way."""
        import botocore.session

        found = botocore.session.Session().get_credentials()
        return found and found.get_frozen_credentials()

    def region_of(self, path: str) -> str:
        """Likewise, for a library that does not follow S3 to a bucket's own region."""
        bucket, _, prefix = path.partition("/")
        answer = self.request("list_objects_v2", bucket, Prefix=f"{prefix}/", MaxKeys=1)
        headers = answer["ResponseMetadata"]["HTTPHeaders"]
        return headers.get("x-amz-bucket-region") or self.region or "us-east-1"


@functools.cache
def _client(server: S3Server) -> Any:
    # Imported here because it is slow to load, and most jobs never touch S3.
    import botocore.config
    import botocore.session

    session = botocore.session.Session()
    config = botocore.config.Config(
        connect_timeout=_CONNECT_TIMEOUT_SECONDS,
        read_timeout=SILENCE_TIMEOUT_SECONDS,
        retries={
            "mode": "standard",
            "total_max_attempts": session.get_config_variable("max_attempts") or ATTEMPTS,
        },
        # Without credentials, public buckets can still be read.
        signature_version="s3v4" if session.get_credentials() else botocore.UNSIGNED,
        s3={"addressing_style": "path" if server.endpoint else "auto"},
        # Many other servers refuse the newer checksums. Uploads carry an MD5 instead.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return session.create_client(
        "s3",
        region_name=server.region,
        endpoint_url=server.endpoint,
        verify=session.get_config_variable("ca_bundle") or ssl.get_default_verify_paths().cafile,
        config=config,
    )
