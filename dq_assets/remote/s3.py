"""An S3 bucket. Credentials, region and endpoint come from where the AWS tools find them."""

import errno
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from botocore import exceptions
from s3fs import S3FileSystem

from dq_assets.errors import DqError, SetupError, SourceRefusedError
from dq_assets.model.locations import Server, Stat
from dq_assets.remote.clients import TIMEOUT, Client

_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
)


class S3Client(Client):
    def connect(self) -> Any:
        once = {"total_max_attempts": 1}  # our own callers try again
        filesystem = S3FileSystem(
            use_listings_cache=False, skip_instance_cache=True, config_kwargs={"retries": once}
        )
        filesystem.connect_timeout, filesystem.read_timeout = TIMEOUT, TIMEOUT
        filesystem.retries = 2
        return filesystem

    def files(self, folder: str, pattern: str) -> Iterator[tuple[str, Stat]]:
        """A bucket has no folders, so one that is missing is empty."""
        start = self.server.host + folder
        try:
            if "/" in pattern:  # one paged listing, and not one for each folder
                entries = self.filesystem.find(start, detail=True).values()
            else:
                entries = self.filesystem.ls(start, detail=True)
        except FileNotFoundError as error:
            if isinstance(error.__cause__, exceptions.ClientError):
                cause = f"there is no bucket {self.server}."
                raise SetupError(cause, "Correct the bucket's name in dq.yaml.") from None
            return
        for entry in entries:
            if entry["name"] == start and entry["size"] and len(entries) == 1:
                raise FileNotFoundError  # it is a file
            if entry["name"].startswith(f"{start}/") and (stat := _stat_of(entry)):
                yield entry["name"][len(start) + 1 :], stat

    def stat(self, path: str) -> Stat | None:
        return _stat_of(self.filesystem.info(self.server.host + path))

    def get(self, path: str, local: Path) -> None:
        self.filesystem.get_file(self.server.host + path, str(local))

    def put(self, local: Path, path: str) -> None:
        self.filesystem.put_file(str(local), self.server.host + path)

    def remove(self, path: str) -> None:
        self.filesystem.rm_file(self.server.host + path)

    @staticmethod
    def explain(error: Exception, server: Server) -> DqError | None:
        remedy = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        if isinstance(error, _NO_CREDENTIALS):
            return SourceRefusedError(f"there are no credentials for {server}.", remedy)
        response = getattr(error.__cause__, "response", None) or {}
        answer = response.get("Error", {}).get("Code", "no reason")
        if isinstance(error, PermissionError) or getattr(error, "errno", 0) == errno.EINVAL:
            remedy = "Check the AWS credentials and region, and what the bucket's policy allows."
            return SetupError(f"{server} refuses the request ({answer}).", remedy)
        return None


def _stat_of(entry: Mapping[str, Any]) -> Stat | None:
    """The time is in whole seconds, since only a listing may have parts of one."""
    if entry["type"] != "file" or entry["name"].endswith("/"):
        return None
    return entry["size"], int(entry["LastModified"].timestamp()) * 10**9


CLIENT = S3Client
